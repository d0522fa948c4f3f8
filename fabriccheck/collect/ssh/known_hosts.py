"""Look hosts up in known_hosts files.

paramiko's reader takes quadratic time, and knows no wildcards, authorities or revocations.
"""

from __future__ import annotations

import hmac
import os
import threading
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha1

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
    hashed: tuple[bytes, bytes, bytes] | None = None  # HMAC's two padded keys, and the digest

    def names(self, name: str) -> bool:
        if self.hashed:  # HMAC-SHA1 spelt out takes a third of hmac.digest's time
            inner, outer, digest = self.hashed
            return sha1(outer + sha1(inner + name.encode()).digest()).digest() == digest
        return matches(name, self.hosts.split(","))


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
        return self.listed(name) + [e for entries in self._hashed.values() for e in entries if e.names(name)]

    def knows(self, name: str, key: bytes) -> bool:
        if any(entry.key == key for entry in self.listed(name)):
            return True
        # Nodes of one image share a key. Their lines tend to be in the order of the visits.
        entries = self._hashed.get(key, [])
        start = max(0, self._last_hit - _LOOK_BACK)
        for step in range(len(entries)):
            if entries[position := (start + step) % len(entries)].names(name):
                self._last_hit = position
                return True
        return False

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
                file.write(b"\n" * unended + f"{hosts} {kind} {b64encode(key).decode()}\n".encode())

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


def _hash_of(hosts: str) -> tuple[bytes, bytes, bytes] | None:
    if not hosts.startswith("|1|"):
        return None
    salt, digest = map(b64decode, hosts[3:].split("|"))
    padded = salt.ljust(64, b"\0")
    return padded.translate(_INNER), padded.translate(_OUTER), digest
