"""The hosts that -w names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Protocol, TypeVar

from fabriccheck.collect.hosts import Host
from fabriccheck.collect.inventory.entries import Entry, hosts_of, parse_entries
from fabriccheck.collect.inventory.source import Place, Source
from fabriccheck.text import listed, printable

_SPACE = re.compile(r"(\[[^\[\]]*\])|\s+")


class Named(Protocol):
    @property
    def name(self) -> str: ...


Item = TypeVar("Item", bound=Named)


def hosts_from_words(words: Sequence[str]) -> list[Host]:
    """Read words such as gpu[01-64] or user@host:port. A host named twice counts once."""
    return hosts_of(_entries(words), repeats_allowed=True)


def narrow(items: Sequence[Item], words: Sequence[str]) -> list[Item]:
    """Keep the hosts or nodes that the words name, in their own order."""
    known = dict.fromkeys(item.name for item in items)
    entries = _entries(words)
    wanted = dict.fromkeys(entry.endpoint if entry.endpoint in known else entry.name for entry in entries)
    if missing := [name for name in wanted if name not in known]:
        raise entries[0].place.error(
            f"the inventory or snapshot has no {listed(missing)}. Choose from: {printable(listed(known))}."
        )
    return [item for item in items if item.name in wanted]


def _entries(words: Sequence[str]) -> list[Entry]:
    place = Place(Source("-w"))
    # Spaces separate hosts too, as in -w "$(nodeset -e @gpu)".
    entries = [entry for word in words for entry in parse_entries(_SPACE.sub(lambda m: m[1] or ",", word), place)]
    if not entries:
        raise place.error("it names no hosts. Write, for example, -w 'gpu[01-64]'.")
    return entries
