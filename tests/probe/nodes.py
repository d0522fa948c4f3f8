"""Ways to run the probe's readers on a written tree."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from fabriccheck.facts.node import Facts
from fabriccheck.probe.survey import survey
from tests.support.machines import CX7, server
from tests.support.paths import CHECKOUT
from tests.support.sysfs import write_node

SMALL_CX7 = replace(CX7, gid_slots=16)
HOST_AREAS = ["network", "verbs"]  # these would show the machine that runs the tests
SURVEY = """
import json, sys
sys.path.insert(0, sys.argv[1])
from fabriccheck.probe.survey import survey
print(json.dumps(survey(json.loads(sys.argv[2]))))
"""
needs_root = pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")


def small_server(card=SMALL_CX7, **shape):
    return server(1, card, **{"rails": 2, **shape})


def written(root, node=None):
    write_node(root, node or small_server())
    return root


def look(root, **request):
    return msgspec.convert(survey({"root": str(root), "skip": HOST_AREAS, **request}), Facts)


def survey_command(request, python=sys.executable):
    return [python, "-BS", "-c", SURVEY, str(CHECKOUT), json.dumps(request)]


def look_apart(root, *, python=sys.executable, setup=None, environ=None, **request):
    """In a process of its own; with `setup`, a shell script, in a network namespace that the script prepares."""
    command = survey_command({"root": str(root), "skip": HOST_AREAS, **request}, python)
    if setup is not None:
        command = ["unshare", "--net", "sh", "-ec", setup + '\nexec "$@"', "sh", *command]
    env = {"PATH": os.environ["PATH"], **(environ or {})}
    return facts_of(subprocess.run(command, env=env, capture_output=True, text=True))


def facts_of(process):
    assert (process.returncode, process.stderr) == (0, "")
    return msgspec.json.decode(process.stdout, type=Facts)


def python36():
    named = [os.environ.get("FABRICCHECK_PYTHON36"), shutil.which("python3.6")]
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for path in filter(None, [*named, *sorted(pyenv.glob("versions/3.6*/bin/python"))]):
        if subprocess.run([path, "--version"], capture_output=True).stdout.startswith(b"Python 3.6"):
            return str(path)
    return pytest.skip("needs Python 3.6")


def port_folder(root, device="mlx5_0"):
    return root / "sys/class/infiniband" / device / "ports/1"


def pci_folder(root, address):
    return root / "sys/bus/pci/devices" / address


def function(facts, address):
    return next(found for found in facts.pci if found.address == address)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def hang(path):
    """Opening a pipe that nobody writes blocks, as a read does in a stuck driver."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    os.mkfifo(path)
    return path
