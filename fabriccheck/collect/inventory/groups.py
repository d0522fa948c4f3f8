"""Choosing among an inventory's groups."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fabriccheck.collect.inventory import limits
from fabriccheck.collect.inventory.source import Place, quoted, suggestion


def require_groups(wanted: Sequence[str], known: Collection[str], place: Place) -> None:
    if len(known) > limits.MAX_GROUPS:
        raise place.error(f"there are more than {limits.MAX_GROUPS:,} groups, which is the limit. List fewer.")
    for name in wanted:
        if name not in known:
            remedy = suggestion(name, known) if known else "It has no groups; choose hosts with -w."
            raise place.error(f"there is no group {quoted(name)}. {remedy}")
