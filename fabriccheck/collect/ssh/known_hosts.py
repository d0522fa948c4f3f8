"""Look hosts up in known_hosts files.

paramiko's reader takes quadratic time, and knows no wildcards, authorities or revocations.
"""

from __future__ import annotations

import hmac
import os
import threading
from base64 import b64decode, b64encode
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha1
from itertools import chain
from typing import Any

import msgspec

from fabriccheck.collect.ssh.patterns import is_literal, matches

_INNER, _OUTER = (bytes(byte ^ pad for byte in range(256)) for pad in (0x36, 0x5C))
_LOOK_BACK = 128


class Entry(msgspec.Struct, frozen=True):
    kind: str  # ssh-ed25519, ...
    key: bytes
    hosts: str
    path: str
    line: int
    hashed: tuple[Any, Any, bytes] | None = None  # what copies HMAC's inner and outer state, and the digest

    def names(self, name: str) -> bool:
        return any(hashed_as(name, [self])) if self.hashed else matches(name, self.hosts.split(","))


def hashed_as(name: str, entries: Iterable[Entry]) -> Iterator[Entry]:
    """HMAC-SHA1 spelt out, from prepared states, which takes a fraction of hmac.digest's time."""
    text = name.encode()
    for entry in entries:
        if entry.hashed:
            new_inner, new_outer, digest = entry.hashed
            inner, outer = new_inner(), new_outer()
            inner.update(text)
            outer.update(inner.digest())
            if outer.digest() == digest:
                yield entry


class KnownHosts:
    """A hashed line can only be tried, so they are indexed by key: the right one is usually the first one tried."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._literal: defaultdict[str, list[Entry]] = defaultdict(list)
        self._patterned: list[Entry] = []
        self._hashed: defaultdict[bytes, list[Entry]] = defaultdict(list)
        self._marked: dict[str, list[Entry]] = {"@cert-authority": [], "@revoked": []}
        self.hashed_kinds: set[str] = set()
        self._last_hit = 0
        self._writing = threading.Lock()
        for path in paths:
            with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
                for number, line in enumerate(file, 1):
                    with suppress(ValueError):  # ssh, too, skips a line that it can't read
                        self._add(line.split(), path, number)

    def listed(self, name: str) -> list[Entry]:
        """The lines for this name, other than hashed ones."""
        return self._literal.get(name, []) + [entry for entry in self._patterned if entry.names(name)]

    def all_listed(self, name: str) -> list[Entry]:
        """This tries every hashed line, so it is for hosts that `knows` has turned down."""
        return self.listed(name) + list(hashed_as(name, chain.from_iterable(self._hashed.values())))

    def knows(self, name: str, key: bytes) -> bool:
        if any(entry.key == key for entry in self.listed(name)):
            return True
        # Nodes of one image share a key. Their lines tend to be in the order of the visits.
        entries = self._hashed.get(key, [])
        start = bisect_left(entries, self._last_hit - _LOOK_BACK, key=lambda entry: entry.line)
        hit = next(hashed_as(name, entries[start:] + entries[:start]), None)
        if hit:
            self._last_hit = hit.line
        return hit is not None

    def marked(self, marker: str, names: Iterable[str]) -> list[Entry]:
        return [entry for name in names for entry in self._marked[marker] if entry.names(name)]

    def remember(self, name: str, kind: str, key: bytes, path: str, *, hashed: bool) -> None:
        """As with ssh, a file that can't be written does not stop the login."""
        hosts = name
        if hashed:
            salt = os.urandom(20)
            hosts = f"|1|{b64encode(salt).decode()}|{b64encode(hmac.digest(salt, name.encode(), 'sha1')).decode()}"
        with self._writing, suppress(OSError):
            self._literal[name].append(Entry(kind, key, name, path, 0))
            os.makedirs(os.path.dirname(path) or ".", 0o700, exist_ok=True)
            with open(path, "a+b") as file:
                unended = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
                line = f"{hosts} {kind} {b64encode(key).decode()}\n".encode()
                file.write(b"\n" + line if unended else line)

    def _add(self, words: list[str], path: str, number: int) -> None:
        marker = words.pop(0) if words and words[0] in self._marked else None
        hosts, kind, text = words[:3]
        if hosts.startswith(("#", "@")):
            return
        entry = Entry(kind, b64decode(text, validate=True), hosts.lower(), path, number, _hash_of(hosts))
        if marker:
            self._marked[marker].append(entry)
        elif entry.hashed:
            self._hashed[entry.key].append(entry)
            self.hashed_kinds.add(kind)
        elif is_literal(hosts):
            for name in entry.hosts.split(","):
                self._literal[name].append(entry)
        else:
            self._patterned.append(entry)


def _hash_of(hosts: str) -> tuple[Any, Any, bytes] | None:
    if not hosts.startswith("|1|"):
        return None
    salt, digest = map(b64decode, hosts[3:].split("|"))
    padded = salt.ljust(64, b"\0")
    return sha1(padded.translate(_INNER)).copy, sha1(padded.translate(_OUTER)).copy, digest
