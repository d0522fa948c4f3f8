"""What a real libnccl does on the staged host. Each question goes to a forked copy, since NCCL decides only once."""

import ctypes
import os
import re
import signal
import sys
import traceback
from dataclasses import dataclass

from tests.nccl_oracle.stage import libc
from tests.support.nccl_oracle import Net, symbol_address

SECONDS = 120
CRASHED = "crashed"
_DEVICE = re.compile(r"\[\d+\]=\{[^}]*\}|\[\d+\]\S+")
_PORT = re.compile(r"\] ?([\w.-]+:\d+)")


@dataclass
class Connection:
    """One of NCCL's devices, connected to itself."""

    ports: list[str]  # several where NCCL fused them
    picks: dict[str, int] | str | None  # port -> GID index (-1: none was read); None where NCCL gave up; or CRASHED


class Referee:
    def __init__(self, library):
        self._library = str(library)
        self._read_files, self._bootstrap, _ = (
            ctypes.CFUNCTYPE(ctypes.c_int)(symbol_address(self._library, name))
            for name in (b"_Z7initEnvv", b"_Z16bootstrapNetInitv", b"ncclNetIb")
        )

    def bootstrap(self, env):
        """The interface and its address; None where NCCL finds none."""
        log, status = self._ask(env, self._bootstrap)
        assert status == 0, log
        found = re.search(r"Bootstrap ?: Using ([^:]+):([^<%]+)", log)
        return found and found.groups()

    def connections(self, env):
        """Up to the first that crashes."""
        log, status = self._ask(env, self._connect_each)
        assert status in (0, -signal.SIGSEGV), log
        start, *attempts = log.split("CONNECT\n")
        using = re.search(r"NET/IB ?: Using(.*)", start)
        devices = [_PORT.findall(device) for device in _DEVICE.findall(using[1])] if using else []
        assert len(attempts) == len(devices) or (status and attempts), log
        connections = [Connection(ports, None) for ports in devices]
        for connection, attempt in zip(connections, attempts, strict=False):
            if "CONNECTED" in attempt:
                connection.picks = {port: int(index) for port, index in re.findall(r"PICK (\S+) (\S+)", attempt)}
        if status:
            for connection in connections[len(attempts) - 1 :]:
                connection.picks = CRASHED
        return connections

    def _connect_each(self):
        try:
            net = Net(self._library)
        except SystemExit:  # the transport declined
            return
        for number, _, _ in list(net.devices()):
            os.write(1, b"CONNECT\n")
            try:
                net.connect_to_itself(number)
            except SystemExit as failure:
                assert "timeout" not in str(failure)
            else:
                os.write(1, b"CONNECTED\n")

    def _ask(self, env, question):
        def child():
            signal.alarm(SECONDS)
            libc.setbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None)
            os.environ.update(env, NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET,BOOTSTRAP")
            self._read_files()  # as ncclInit does
            question()

        return forked(child)


def forked(work):
    """What `work` prints in a child process, and the child's exit code."""
    reader, writer = os.pipe()
    sys.stdout.flush()
    if not (child := os.fork()):
        try:
            os.dup2(writer, 1)
            work()
            sys.stdout.flush()
            os._exit(0)
        except BaseException:
            os.write(1, traceback.format_exc().encode())
            os._exit(1)
    os.close(writer)
    with open(reader, errors="replace") as output:
        return output.read(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
