"""The installed command over real SSH."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.collect.support import script
from tests.support import fleet, machines
from tests.support.command import fabriccheck
from tests.support.sshd import running_sshd
from tests.support.waiting import is_running, wait_until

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


@contextmanager
def stuck_on_a_login(tmp_path, *words):
    """The command, once one node has answered and the other's login hangs without reading its input."""
    login = script(tmp_path / "login", f'test "$1" = quick && exec "$2"; echo $$ >{tmp_path}/pid; exec sleep 200')
    words = [PROGRAM, *words, "-w", "quick,slow", "--command", f"{login} {{host}}", "--fanout", "1", "--timeout", "200"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        yield run
    assert not is_running((tmp_path / "pid").read_text().strip())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_run_once_its_children_are_gone(tmp_path, number):
    usual = signal.signal(number, signal.SIG_DFL)  # the tests may be running under nohup
    with stuck_on_a_login(tmp_path, "run") as run:
        signal.signal(number, usual)
        run.send_signal(number)
        assert run.communicate(timeout=60) == ("", "")
    assert run.returncode == -number


def test_ctrl_c_keeps_the_old_baseline_in_spite_of_force(tmp_path):
    (tmp_path / "baseline").write_text("the old one")
    with stuck_on_a_login(tmp_path, "baseline", "--force", "-o", tmp_path / "baseline") as run:
        run.send_signal(signal.SIGINT)
        assert "interrupted" in run.communicate(timeout=60)[1]
    assert (run.returncode, (tmp_path / "baseline").read_text()) == (3, "the old one")


def test_a_template_in_place_of_a_transport_s_name_is_sent_to_its_option():
    done = fabriccheck("run", "-w", "a", "--transport", "docker exec -i {host}")
    assert done.returncode == 2 and "--command" in done.stderr


@pytest.mark.skipif(not fleet.available(), reason="needs root, sshd and iproute2")
def test_a_hung_read_and_a_vanished_device_are_told_apart_with_a_remedy():
    reasons = {
        "gpu02": "mlx5_0: a read did not return in time",
        "gpu03": "mlx5_1: the device vanished while it was read",
    }
    with fleet.started(machines.cluster(3, rails=2)) as nodes:
        hang = "f=gpu02/sys/class/infiniband/mlx5_0/fw_ver; rm $f; mkfifo $f"
        nodes.run(f"{hang}; rm -r $(readlink -f gpu03/sys/class/infiniband/mlx5_1)", check=True)
        options = "--skip 'verbs.*' --timeout 10 --save saved.jsonl --format json -o report.json"
        done = nodes.run(f"fabriccheck run -i hosts.yaml {options}")
        report = json.loads(nodes.outside("report.json").read_text())
        assert json.loads(nodes.run("fabriccheck run --from saved.jsonl --format json").stdout) == report
        assert "PARTIAL FACTS from gpu02" in nodes.run("fabriccheck env --from saved.jsonl").stderr
    assert done.returncode == 0
    assert [node["status"] for node in report["nodes"].values()] == ["ok", "read-hung", "device-vanished"]
    assert "2 nodes read only in part" in done.stdout
    for name in reasons:
        node = report["nodes"][name]
        told = f"PARTIAL FACTS from {name}: {node['status']} - {node['detail']} Fix: {node['fix']}"
        assert told in " ".join(done.stdout.split())
    for name, reason in reasons.items():
        entry = next(entry for entry in report["unchecked"] if entry["reason"] == reason)
        assert entry["nodes"] == [name] and "kernel log" in entry["fix"]
        assert f"on {name}: {reason}. {entry['fix']}" in " ".join(done.stdout.split())
