"""Finding the few lines that matter in gigabytes of text.

Hyperscan finds the wordings' anchors, so Python sees no other line. An anchor that keeps telling nothing new is
skimmed: of its lines only those of a new shape are read, and the first few of each chunk.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

import hyperscan

from fabriccheck.triage.events import Event
from fabriccheck.triage.joblog import JobLog
from fabriccheck.triage.prefixes import read_prefix
from fabriccheck.triage.wordings import WORDINGS, Wording, fields_of

PATIENCE = 5000  # lines in a row with nothing new, after which an anchor is skimmed
SAMPLE = 8  # lines of a skimmed anchor that are read in each chunk
MOST_SHAPES = 500
HEAD, TAIL = 500, 1500  # bytes read before and after an anchor
CENSUS_CHUNKS = 16  # rank prefixes are sought in a file's first chunks, then in one of this many

_ESCAPES = re.compile(r"(?:\x1b|\\u001b|\\x1b|#033|\^\[)\[[\d;?]*[A-Za-z]|\0+")
_RANKS = re.compile(rb"\[rank(\d{1,7})\]")
_NUMBERS = b"0123456789abcdef"


class Scanner:
    def __init__(self, log: JobLog) -> None:
        self._log = log
        self._anchors = [wording.anchor.encode() for wording in WORDINGS]
        self._database = hyperscan.Database()
        self._database.compile(expressions=self._anchors, ids=list(range(len(WORDINGS))), literal=True)
        self._fruitless = [0] * len(WORDINGS)
        self._shapes: list[set[bytes]] = [set() for _ in WORDINGS]

    def scan(self, file: str, chunks: Iterable[bytes]) -> None:
        line = 1
        for count, chunk in enumerate(chunks):
            if count < CENSUS_CHUNKS or count % CENSUS_CHUNKS == 0:
                self._log.see_ranks(map(int, set(_RANKS.findall(chunk))))
            line = self._scan_chunk(file, chunk, line)
            self._log.last_line[file] = line - chunk[-100:].count(b"\n", len(chunk[-100:].rstrip()))

    def _scan_chunk(self, file: str, chunk: bytes, line: int) -> int:
        """Returns the number of the next chunk's first line."""
        fruitless, shapes = self._fruitless, self._shapes
        samples = [SAMPLE] * len(WORDINGS)
        counted = 0

        def on_anchor(index: int, _start: int, end: int, _flags: int, _context: object) -> None:
            nonlocal line, counted
            if fruitless[index] > PATIENCE:
                samples[index] -= 1
                if samples[index] < 0 and not _is_new_shape(shapes[index], chunk, end):
                    return
            if end > counted:
                line += chunk.count(b"\n", counted, end)
                counted = end
            event = _event(WORDINGS[index], chunk, end, file, line)
            fruitless[index] = 0 if event and self._log.add(event) else fruitless[index] + 1
            if fruitless[index] > PATIENCE:
                self._log.skimmed.add(WORDINGS[index].kind)

        self._database.scan(chunk, match_event_handler=on_anchor)
        return line + chunk.count(b"\n", counted)


def _is_new_shape(shapes: set[bytes], chunk: bytes, start: int) -> bool:
    if len(shapes) >= MOST_SHAPES:
        return False
    shape = chunk[start : start + 160].partition(b"\n")[0].translate(None, _NUMBERS)
    if shape in shapes:
        return False
    shapes.add(shape)
    return True


def _event(wording: Wording, chunk: bytes, end: int, file: str, line: int) -> Event | None:
    start = end - len(wording.anchor)
    head = _plain(chunk[max(0, start - HEAD) : start].rpartition(b"\n")[2].rpartition(b"\r")[2])
    tail = _plain(chunk[end : end + TAIL].partition(b"\n")[0].partition(b"\r")[0])
    fields = fields_of(wording, head, tail)
    if fields is None:
        return None
    event = Event(wording.kind, fields, file, line, (head + wording.anchor + tail).strip(), kernel=wording.kernel)
    read_prefix(event, head)
    return event


def _plain(raw: bytes) -> str:
    """Without colour codes, and without the escapes of a container runtime's JSON log."""
    text = raw.decode(errors="replace")
    if "\\" in text or "#033" in text or "^[" in text or not text.isprintable():
        return _ESCAPES.sub("", text).replace("\\u003c", "<").replace("\\u003e", ">").replace('{"log":"', "")
    return text
