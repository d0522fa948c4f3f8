"""The installed command over real SSH."""

import json
import signal
import subprocess
import sys
from pathlib import Path

from tests.collect.support import script, wait_until
from tests.support.sshd import running_sshd

PROGRAM = Path(sys.executable).with_name("fabriccheck")


def test_ctrl_c_gives_the_report_so_far(tmp_path):
    first_only = f'mkdir {tmp_path}/first 2>/dev/null && exec sh -c "$SSH_ORIGINAL_COMMAND"'
    login = script(tmp_path / "login", f"{first_only}; touch {tmp_path}/stuck; cat >/dev/null; rm {tmp_path}/stuck")
    with running_sshd(tmp_path, f"ForceCommand exec {login}") as sshd:
        words = [
            PROGRAM,
            "run",
            "-i",
            sshd.inventory("a", "b"),
            "--fanout",
            "1",
            "--timeout",
            "200",
            "--format",
            "json",
        ]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
            wait_until((tmp_path / "stuck").exists)
            run.send_signal(signal.SIGINT)
            report, complaints = run.communicate(timeout=60)
    assert [node["status"] for node in json.loads(report)["nodes"].values()] == ["ok", "interrupted"]
    assert run.returncode and "Traceback" not in complaints
    wait_until(lambda: not (tmp_path / "stuck").exists())
