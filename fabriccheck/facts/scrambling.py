"""Scrambling addresses under a random key, so that two of them share as long a prefix as they did before.

The scheme is Crypto-PAn's: each bit is flipped, or not, by a keyed hash of the bits before it. Some bits are never
flipped: those that lead to a class such as link-local, and those that lead to a subnet's first and last address.
The first of the others always is, so that no address stands for itself.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2s
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton

# An address in one of these stays in it, and no other comes to lie in it.
CLASSES = ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "240.0.0.0/4")
CLASSES_V6 = ("::/96", "::ffff:0:0/96", "fe80::/10", "ff00::/8")
UNCHANGED = ("0.0.0.0", "127.0.0.1", "255.255.255.255", "::", "::1")
MAPPED = bytes(10) + b"\xff\xff"
MAC_PADDINGS = (b"\xff\xfe", b"\x03\x00")  # what makes a GUID of a MAC: the IEEE's way, and Mellanox's
LOCAL_BIT = 0x02  # of a MAC's first byte; an interface id has it inverted


def packed(address: str) -> bytes | None:
    with suppress(OSError, ValueError):
        return inet_pton(AF_INET6 if ":" in address else AF_INET, address)
    return None


class Scrambler:
    """The key lives only in this object, so nothing that is saved can undo its work."""

    def __init__(self, subnets: Iterable[str]) -> None:
        self._key = os.urandom(32)
        self._trees = {4: _Tree(os.urandom(32)), 16: _Tree(os.urandom(32))}
        self._hardware = _Tree(os.urandom(32))
        self._hardware.fixed.update(range(1, 256))  # all of the first byte, which holds the flags
        for tree, prefix in self._prefixes([*CLASSES, *CLASSES_V6, *UNCHANGED]):
            tree.fixed.update(prefix >> shift for shift in range(1, prefix.bit_length()))
        for tree, prefix in self._prefixes(subnets):
            tree.subnets.add(prefix)

    def address(self, text: str) -> str:
        """What is no address comes back as it is."""
        raw = packed(text)
        if raw is None:
            return text
        if raw.startswith(MAPPED):
            return f"::ffff:{self.address(inet_ntop(AF_INET, raw[12:]))}"
        if len(raw) == 16 and raw[0] == 0xFE and raw[1] >> 6 == 2:
            return self.with_new_guid(text)
        return inet_ntop(AF_INET if len(raw) == 4 else AF_INET6, self._trees[len(raw)].scramble(raw))

    def with_new_guid(self, gid: str) -> str:
        """For a link-local address or an InfiniBand GID, whose first half says nothing of the site."""
        raw = packed(gid)
        return inet_ntop(AF_INET6, raw[:8] + self.hardware(raw[8:])) if raw and len(raw) == 16 else self.address(gid)

    def hardware(self, raw: bytes) -> bytes:
        """A MAC, a GUID or an IPoIB address, or the start of one. Those made from one another stay so."""
        if len(set(raw)) <= 1:  # none, or the broadcast address
            return raw
        if len(raw) == 20:
            return raw[:12] + self.hardware(raw[12:])
        if len(raw) == 8 and raw[3:5] in MAC_PADDINGS:
            mac = self.hardware(raw[:3] + raw[5:])
            return mac[:3] + raw[3:5] + mac[3:]
        if len(raw) == 4:  # a tunnel's is its IPv4 address
            return self._trees[4].scramble(raw)
        return raw[:1] + self._hardware.scramble(bytes([raw[0] & ~LOCAL_BIT]) + raw[1:])[1:]

    def digest(self, text: str) -> bytes:
        return blake2s(text.encode(errors="replace"), key=self._key).digest()

    def _prefixes(self, subnets: Iterable[str]) -> Iterator[tuple[_Tree, int]]:
        for text in subnets:
            address, _, length = text.partition("/")
            if raw := packed(address):
                bits = 8 * len(raw)
                host_bits = max(0, bits - int(length[:3])) if length.isdecimal() else 0
                yield self._trees[len(raw)], _marked(raw) >> host_bits


class _Tree:
    """A prefix is an integer here: its bits, after a leading 1."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self.fixed: set[int] = set()  # the bit after these is never flipped
        self.subnets: set[int] = set()
        # For each start of an address: its stand-in, and whether it leads to a subnet's first or last address.
        self._known: dict[bytes, tuple[bytes, bool, bool]] = {b"": (b"", False, False)}

    def scramble(self, raw: bytes) -> bytes:
        return (self._known.get(raw) or self._extend(raw))[0]

    def _extend(self, raw: bytes) -> tuple[bytes, bool, bool]:
        """One hash gives the 255 flips that a byte can need."""
        head, byte = raw[:-1], raw[-1]
        done, to_first, to_last = self._known.get(head) or self._extend(head)
        flips = int.from_bytes(blake2s(head, key=self._key).digest(), "big")
        prefix = _marked(head)
        for shift in range(7, -1, -1):
            if prefix in self.subnets:
                to_first = to_last = True
            if not (to_first or to_last or prefix in self.fixed):
                as_it_was = done == head and byte == raw[-1]
                byte ^= (as_it_was or flips >> ((256 | raw[-1]) >> shift + 1) & 1) << shift
            bit = raw[-1] >> shift & 1
            prefix, to_first, to_last = prefix << 1 | bit, to_first and not bit, to_last and bool(bit)
        self._known[raw] = done + bytes([byte]), to_first, to_last
        return self._known[raw]


def _marked(raw: bytes) -> int:
    return int.from_bytes(b"\x01" + raw, "big")
