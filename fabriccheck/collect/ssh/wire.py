"""The socket under an SSH connection: direct, through a ProxyCommand, or through a jump host."""

from __future__ import annotations

import errno
import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO

from fabriccheck.collect.diagnose import last_words, recognise
from fabriccheck.collect.failures import Failure, NodeError, failure, out_of_resources
from fabriccheck.collect.ssh.targets import Target


class Wire:
    """What one login holds. Another thread can cut it at any moment, which ends every wait inside paramiko."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._held = ExitStack()
        self._lock = threading.Lock()
        self.is_cut = False
        self._proxy_log: IO[bytes] | None = None

    def hold(self, release: Callable[[], object]) -> None:
        with self._lock:
            self._held.callback(release)
        if self.is_cut:
            self.cut()
            raise NodeError(failure("interrupted", "the login was abandoned"))

    def cut(self) -> None:
        with self._lock:
            self.is_cut, held = True, self._held.pop_all()
        held.close()

    def connect(self, target: Target) -> socket.socket:
        try:
            return self._start_proxy(target.proxy_command) if target.proxy_command else self._dial(target)
        except (OSError, UnicodeError) as error:
            raise NodeError(_explain(error, target)) from error

    def proxy_failure(self) -> Failure | None:
        if self._proxy_log is None or self._proxy_log.closed:
            return None
        said = os.pread(self._proxy_log.fileno(), 4096, 0).decode(errors="replace")
        fix = "Check the ProxyCommand in the SSH configuration."
        return recognise(said) or (failure("launch-failed", f"ProxyCommand: {last_words(said)}", fix) if said else None)

    def _dial(self, target: Target) -> socket.socket:
        *earlier, last = socket.getaddrinfo(target.hostname, target.port, target.family, socket.SOCK_STREAM)
        for family, _, _, _, address in earlier:
            with suppress(OSError):
                return self._dial_one(family, address, target, self._timeout / (len(earlier) + 1))
        return self._dial_one(last[0], last[4], target, self._timeout)

    def _dial_one(self, family: int, address: tuple[object, ...], target: Target, seconds: float) -> socket.socket:
        sock = socket.socket(family)
        self.hold(lambda: _shut(sock))
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.settimeout(seconds)
            if target.bind_address:
                sock.bind((target.bind_address, 0))
            sock.connect(address)
        except OSError:
            sock.close()
            raise
        return sock

    def _start_proxy(self, command: str) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            self.hold(lambda: _shut(ours))
            self._proxy_log = log = tempfile.TemporaryFile()  # noqa: SIM115  # held until the cut
            self.hold(log.close)
            end = theirs.fileno()
            proxy = subprocess.Popen(command, shell=True, stdin=end, stdout=end, stderr=log, start_new_session=True)
        self.hold(lambda: _stop(proxy))
        return ours


def _shut(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
    sock.close()


def _stop(proxy: subprocess.Popen[bytes]) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(proxy.pid, signal.SIGKILL)
        proxy.wait(1)


def _explain(error: OSError | UnicodeError, target: Target) -> Failure:
    if isinstance(error, (socket.gaierror, UnicodeError)):
        return failure("unknown-name", f"the name does not resolve: {getattr(error, 'strerror', 'it is malformed')}")
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOBUFS, errno.ENOMEM):
        return out_of_resources(error)
    if isinstance(error, ConnectionRefusedError):
        return failure("refused", f"nothing listens on port {target.port}")
    if isinstance(error, ConnectionError):
        return failure("dropped", "the connection was reset before SSH began", transient=True)
    return failure("unreachable", f"no connection to port {target.port}: {error.strerror or error}")
