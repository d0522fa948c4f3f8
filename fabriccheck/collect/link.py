"""The controller's end of one node's probe: it picks the probe's lines out of whatever the node prints."""

from __future__ import annotations

import re
from collections.abc import Callable

import msgspec

from fabriccheck.collect.diagnose import last_words, recognise
from fabriccheck.collect.failures import Failure, failure
from fabriccheck.collect.hosts import Host

OUTPUT_LIMIT = 16 << 20  # bytes for one request, noise included; an eight-NIC node sends well under 100 KB
MARK = b"@fabriccheck:"
_LONGEST_LINE = 1024
_KEPT_NOISE = 4096
_OLDEST_PYTHON = 0x03060000
_HELLO = re.compile(rb"hello ([0-9a-f]{12}) ([0-9a-f]{8}) (\d{1,10}) ([01])")
_END = re.compile(rb"(reply|error) (\d{1,10})")


class Hello(msgspec.Struct, frozen=True):
    address: str  # the name that the probe drew for itself
    magic: str  # of its Python's bytecode


class Reply(msgspec.Struct, frozen=True):
    text: bytes  # JSON
    raised: bool  # the text describes an exception


Event = Hello | Reply | Failure


class Link:
    """A transport calls `received`, `complained`, `ended` and `fail`, from any one thread at a time."""

    def __init__(self, host: Host, notify: Callable[[Link, Event], None]) -> None:
        self.host = host
        # The status and detail if time runs out now. A transport that knows how far it got may set them.
        self.waiting_for = ("timeout", "the login did not finish")
        self._notify = notify
        self._shell_started = self._greeted = self._asked = self._failed = False
        self._allowance = OUTPUT_LIMIT
        self._unfinished = self._noise = self._complaints = b""
        self._pieces: list[bytes] = []

    def expect_reply(self) -> None:
        self._allowance, self._pieces, self._asked = OUTPUT_LIMIT, [], True
        self.waiting_for = ("timeout", "the probe did not finish")

    def received(self, data: bytes) -> None:
        """Take bytes of the node's stdout, cut anywhere."""
        if not self._within_limit(data):
            return
        data, position = self._unfinished + data, 0
        while (mark := data.find(MARK, position)) >= 0 and (end := data.find(b"\n", mark)) >= 0:
            self._keep_noise(data[position:mark])
            self._read_line(data[mark + len(MARK) : end].rstrip(b"\r"))
            position = end + 1
        keep = max(position, len(data) - _LONGEST_LINE)
        self._keep_noise(data[position:keep])
        self._unfinished = data[keep:]

    def complained(self, data: bytes) -> None:
        """Take bytes of stderr, the node's or the transport's own."""
        if self._within_limit(data):
            self._complaints = (self._complaints + data)[-_KEPT_NOISE:]

    def ended(self, status: int | None, fix: str | None = None) -> None:
        """The stream is over. `fix` is the transport's advice for a command that never started."""
        said = self._said()
        ending = "the connection closed" if status is None else f"it ended with status {status}"
        words = f"{ending}: {last_words(said)}" if said.strip() else ending
        if self._greeted:
            crashed = not self._pieces and (status in (132, 134, 135, 136, 139) or "Traceback" in said)
            self.fail(failure("probe-failed" if crashed else "truncated", f"no whole reply came; {words}"))
        elif known := recognise(said, shell_started=self._shell_started):
            self.fail(known)
        elif self._shell_started:
            self.fail(failure("no-python" if status else "truncated", f"Python did not start; {words}"))
        else:
            self.fail(failure("launch-failed", f"no shell started; {words}", fix))

    def fail(self, cause: Failure) -> None:
        if not self._failed:
            self._failed, self._pieces = True, []
            self._notify(self, cause)

    def overdue(self, seconds: float) -> Failure:
        status, what = self.waiting_for
        said = "" if self._greeted else last_words(self._said())
        return failure(status, f"{what} within {seconds:g} s" + (f"; its last output: {said}" if said else ""))

    def _said(self) -> str:
        stdout = b"" if self._greeted else self._noise + self._unfinished
        return (stdout + b"\n" + self._complaints).decode(errors="replace")

    def _within_limit(self, data: bytes) -> bool:
        self._allowance -= len(data)
        if self._allowance < 0:
            self.fail(failure("oversized", f"it sent more than the limit of {OUTPUT_LIMIT >> 20} MiB"))
        return not self._failed

    def _keep_noise(self, data: bytes) -> None:
        if data:
            self._noise = (self._noise + data)[-_KEPT_NOISE:]

    def _read_line(self, line: bytes) -> None:
        if self._asked:
            self._read_reply(line)
        elif self._greeted:
            return
        elif line == b"shell":
            self._shell_started, self._noise = True, b""
            self.waiting_for = ("timeout", "Python did not start")
        elif line == b"no-python":
            self.fail(failure("no-python", "no Python 3 was found"))
        elif hello := _HELLO.fullmatch(line):
            self._greet(hello)

    def _greet(self, hello: re.Match[bytes]) -> None:
        version = int(hello[3])
        if version < _OLDEST_PYTHON:
            self.fail(failure("no-python", f"its Python is {version >> 24}.{version >> 16 & 255}"))
        elif hello[4] == b"1":
            fix = "Run the command without a terminal: leave out -t."
            self.fail(failure("launch-failed", "the session has a terminal, which would garble the probe", fix))
        else:
            self._greeted, self._complaints = True, b""
            self._notify(self, Hello(hello[1].decode(), hello[2].decode()))

    def _read_reply(self, line: bytes) -> None:
        if line.startswith(b"+"):
            self._pieces.append(line[1:-1])
        elif end := _END.fullmatch(line):
            text, self._pieces, self._asked = b"".join(self._pieces), [], False
            if len(text) == int(end[2]):
                self._notify(self, Reply(text, end[1] == b"error"))
            else:
                status = "truncated" if len(text) < int(end[2]) else "bad-reply"
                self.fail(failure(status, f"a reply of {int(end[2]):,} bytes arrived as {len(text):,}"))
