"""Finding the few lines that matter in gigabytes of text.

Hyperscan finds the wordings' anchors, so Python sees no other line. A pattern that keeps telling nothing new is
skimmed: only its first line in each chunk is read, until a line of its kind tells something again.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

import hyperscan

from fabriccheck.triage.events import Event
from fabriccheck.triage.joblog import JobLog
from fabriccheck.triage.prefixes import read_prefix
from fabriccheck.triage.wordings import WORDINGS, Wording, fields_of

PATIENCE = 1000  # lines in a row with nothing new, after which a pattern is skimmed
DENSE = 300  # skimmed lines in a chunk, from which compiling a database without them pays
HEAD, TAIL = 500, 1500  # bytes read before and after an anchor
CENSUS_CHUNKS = 4  # rank prefixes are sought in a file's first chunks,
CENSUS_EVERY = 32  # and then in one of this many

_PATTERNS = [(wording, variant) for wording in WORDINGS for variant in wording.variants]
_ESCAPES = re.compile(r"(?:\x1b|\\u001b|\\x1b|#033|\^\[)\[[\d;?]*[A-Za-z]|\0+")
_RANKS = re.compile(rb"\[rank(\d{1,7})\]")


class Scanner:
    def __init__(self, log: JobLog) -> None:
        self._log = log
        self._fruitless = [0] * len(_PATTERNS)
        self._muted: frozenset[int] = frozenset()  # skimmed patterns that hyperscan itself reports once a chunk

    def scan(self, file: str, chunks: Iterable[bytes]) -> None:
        line = 1
        for count, chunk in enumerate(chunks):
            if count < CENSUS_CHUNKS or count % CENSUS_EVERY == 0:
                self._log.see_ranks(map(int, set(_RANKS.findall(chunk))))
            skimmed = frozenset(index for index, lines in enumerate(self._fruitless) if lines > PATIENCE)
            following, news = self._scan_chunk(file, chunk, line, skimmed)
            if woken := {index for index in skimmed if _PATTERNS[index][0].kind in news}:
                for index in woken:
                    self._fruitless[index] = 0
                self._scan_chunk(file, chunk, line, skimmed - woken)
            self._log.skimmed.update(_PATTERNS[index][0].kind for index in skimmed - woken)
            line = following
            self._log.last_line[file] = line - chunk[-100:].count(b"\n", len(chunk[-100:].rstrip()))

    def _scan_chunk(self, file: str, chunk: bytes, line: int, skimmed: frozenset[int]) -> tuple[int, set[str]]:
        """Returns the number of the next chunk's first line, and the kinds that told something new."""
        counted, news = 0, set()
        matches = [0] * len(_PATTERNS)

        def on_match(index: int, _start: int, end: int, _flags: int, _context: object) -> None:
            nonlocal line, counted
            matches[index] += 1
            if matches[index] > 1 and index in skimmed:
                return
            wording = _PATTERNS[index][0]
            start = chunk.rfind(wording.anchor.encode(), 0, end)
            line += _newlines(chunk[counted:start]) - _newlines(chunk[start:counted])
            counted = start
            event = _event(wording, chunk, start, file, line)
            if event and self._log.add(event):
                self._fruitless[index] = 0
                news.add(wording.kind)
            else:
                self._fruitless[index] += 1

        _database(self._muted & skimmed).scan(chunk, match_event_handler=on_match)
        self._muted |= {index for index in skimmed if matches[index] > DENSE}
        return line + _newlines(chunk[counted:]), news


@lru_cache(maxsize=4)
def _database(muted: frozenset[int]) -> hyperscan.Database:
    database = hyperscan.Database()
    database.compile(
        expressions=[(re.escape(wording.anchor) + variant).encode() for wording, variant in _PATTERNS],
        ids=list(range(len(_PATTERNS))),
        flags=[hyperscan.HS_FLAG_SINGLEMATCH if index in muted else 0 for index in range(len(_PATTERNS))],
    )
    return database


def _newlines(text: bytes) -> int:
    return len(text) - len(text.replace(b"\n", b""))  # three times as fast as count(), which does not use memchr


def _event(wording: Wording, chunk: bytes, start: int, file: str, line: int) -> Event | None:
    end = start + len(wording.anchor)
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
