"""Install the package as a stranger would, and use it outside the checkout.

FABRICCHECK_PYTHONS names the interpreters to try, separated by spaces; by default this one.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import CHECKOUT
from tests.support.sshd import running_sshd

pytestmark = pytest.mark.release

UV = Path(sys.executable).with_name("uv")
PYTHONS = os.environ.get("FABRICCHECK_PYTHONS", sys.executable).split()


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([UV, "build", "--quiet", "--out-dir", folder, CHECKOUT], check=True)
    return {"wheel": str(next(folder.glob("*.whl"))), "git": f"git+file://{CHECKOUT}"}


def install(python, source, folder):
    """The wheel goes in with pip, and the git URL as a uv tool."""
    if source.endswith(".whl"):
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-compile", source], check=True)
    else:
        env = os.environ | {"UV_TOOL_DIR": str(folder), "UV_TOOL_BIN_DIR": str(folder / "bin")}
        subprocess.run([UV, "tool", "install", "--quiet", "--python", python, source], check=True, env=env)
    return folder / "bin/fabriccheck"


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_it_runs_the_demo_and_checks_a_host_over_ssh(sources, kind, python, tmp_path):
    program = install(python, sources[kind], tmp_path / "installed")
    env = {"PATH": os.defpath, "HOME": str(tmp_path)}

    def run(*words):
        return subprocess.run([program, *words], cwd=tmp_path, env=env, capture_output=True, text=True)

    demo = run("run", "--demo", "--format", "html", "-o", "report.html", "--save", "demo.jsonl.gz")
    assert (demo.returncode, demo.stderr) == (1, "")
    assert "gid.link-local" in demo.stdout
    assert "<html" in (tmp_path / "report.html").read_text()
    for words in (["diff", "demo.jsonl.gz", "demo.jsonl.gz"], ["show", "matrix", "--demo"], ["prolog"], ["--help"]):
        assert run(*words).returncode == 0, words

    (tmp_path / "sshd").mkdir()
    with running_sshd(tmp_path / "sshd") as sshd:
        ssh = sshd.host().ssh
        login = {"user": ssh.user, "port": ssh.port, "key": ssh.key, "known_hosts": ssh.known_hosts}
        (tmp_path / "hosts.yaml").write_text(json.dumps({"ssh": login, "hosts": ["127.0.0.1"]}))
        checked = run("run", "-i", "hosts.yaml", "--format", "json")
    assert (checked.stderr, json.loads(checked.stdout)["nodes"]) == ("", {"127.0.0.1": {"status": "ok"}})
