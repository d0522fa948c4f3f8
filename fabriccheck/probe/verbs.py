"""Ask libibverbs itself which devices open: through pyverbs where the node has it, else through ctypes."""

import os
import sys

from .kernel import known, names, numbered, program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .kernel import Record, Report

    Mtus = dict[str, dict[int, int]]  # by device that opened, then by port: libibverbs's code for the active MTU

# The probe starts without site-packages, so the distribution's folders are named.
DISTRIBUTION_PACKAGES = (
    "/usr/lib/python3/dist-packages",
    "/usr/lib64/python%d.%d/site-packages" % sys.version_info[:2],
)
MOST_MESSAGES = 64
PORT_ATTRIBUTE_WORDS, ACTIVE_MTU_WORD = 64, 2


def read_verbs(_report: "Report", devices: str) -> "Record":
    """Run in a worker only: it takes over stderr, where the library writes its warnings."""
    os.environ["IBV_SHOW_WARNINGS"] = "1"  # else a device without a provider is dropped in silence
    warnings, stderr = os.pipe2(os.O_NONBLOCK)
    os.dup2(stderr, 2)
    ports = {name: numbered(devices + name + "/ports") for name in names(devices)}
    via, refusals = None, []
    mtus: "Mtus | None" = None
    # PyPI's pyverbs bundles a library that loads no provider, so an empty answer is checked against the system's.
    for name, ask in (("pyverbs", ask_pyverbs), ("libibverbs", ask_library)):
        reasons: "list[str]" = []
        answer = ask(ports, reasons)
        if answer is not None:
            via, mtus, refusals = name, answer, reasons
            if answer or reasons:
                break
    os.write(stderr, b"\n")
    lines = [line.strip() for line in os.read(warnings, 65536).decode("utf-8", "replace").splitlines()] + refusals
    verbs = known(
        via=via,
        opened=None if mtus is None else list(mtus),
        messages=sorted(set(filter(None, lines)), key=lines.index)[:MOST_MESSAGES] or None,
        perftest=bool(program("ib_write_bw")),
    )
    return {"verbs": verbs, "mtus": mtus or {}}


def add_distribution_packages() -> None:
    sys.path.extend(folder for folder in DISTRIBUTION_PACKAGES if os.path.isdir(folder + "/pyverbs"))


def ask_pyverbs(ports: "dict[str, list[int]]", refusals: "list[str]") -> "Mtus | None":
    add_distribution_packages()
    try:
        from pyverbs.device import Context, get_device_list

        listed = [device.name.decode() for device in get_device_list()]
    except Exception:  # not installed, built for another Python, or unable to list: the library is asked instead
        return None
    mtus: "Mtus" = {}
    for name in listed:
        try:
            with Context(name=name) as context:
                mtus[name] = {}
                for port in ports.get(name, ()):
                    mtus[name][port] = int(context.query_port(port).active_mtu)
        except Exception as error:
            refusals.append("%s: %s" % (name, error))
    return mtus


def ask_library(ports: "dict[str, list[int]]", refusals: "list[str]") -> "Mtus | None":
    import ctypes

    try:
        library = ctypes.CDLL("libibverbs.so.1", use_errno=True)
    except OSError:
        return None
    pointer = ctypes.c_void_p

    def function(name: str, result: "Any") -> "Callable[..., Any]":
        found = library["ibv_" + name]
        found.restype = result
        return found

    def refuse(what: str) -> None:
        refusals.append(what + ": " + os.strerror(ctypes.get_errno()))

    count = ctypes.c_int()
    devices = function("get_device_list", ctypes.POINTER(pointer))(ctypes.byref(count))
    mtus: "Mtus" = {}
    if not devices:
        refuse("ibv_get_device_list")
        return mtus
    for device in map(pointer, devices[: count.value]):
        name = function("get_device_name", ctypes.c_char_p)(device).decode("utf-8", "replace")
        context = pointer(function("open_device", pointer)(device))
        if not context:
            refuse(name + ": ibv_open_device")
            continue
        mtus[name] = {}
        for port in ports.get(name, ()):
            words = (ctypes.c_int * PORT_ATTRIBUTE_WORDS)()
            if library.ibv_query_port(context, port, words) == 0:
                mtus[name][port] = words[ACTIVE_MTU_WORD]
        library.ibv_close_device(context)
    return mtus
