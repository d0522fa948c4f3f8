"""Operations that the tests add to the probe, as `trial`."""

import os
import sys

remembered = []


def remember(arguments):
    remembered.append(arguments["value"])
    return {"values": remembered, "pid": os.getpid()}


def describe(arguments):
    print("a library's chatter")
    sys.stdout.flush()
    return {
        "path": sys.path,
        "version": list(sys.version_info[:2]),
        "uid": os.geteuid(),
        "variable": os.environ.get("NCCL_IB_HCA"),
        "modules": sorted(sys.modules),
    }


def echo(arguments):
    return arguments


def fail(arguments):
    raise ValueError("no\x1b[2J good")


def crash(arguments):
    import ctypes
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def hang(arguments):
    """Start a child, and then stick in C while holding the interpreter's lock."""
    import ctypes
    import subprocess

    child = subprocess.Popen(["sleep", "300"])
    with open(arguments["pids"] + ".draft", "w") as file:
        file.write(" ".join(map(str, (os.getppid(), os.getpid(), child.pid))))
    os.rename(file.name, arguments["pids"])
    while True:
        ctypes.PyDLL(None).sleep(300)


def meet(arguments):
    """Return only once another node is here too."""
    with open(arguments["pipe"], arguments["mode"]):
        return {"met": True}
