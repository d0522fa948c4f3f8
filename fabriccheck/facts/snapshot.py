"""A run's facts, in memory."""

from __future__ import annotations

from datetime import datetime, timezone

import msgspec

from fabriccheck.facts.job import Job
from fabriccheck.facts.node import Node


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds").replace("+00:00", "Z")


class Snapshot(msgspec.Struct, frozen=True):
    nodes: list[Node]
    jobs: dict[str, Job] = msgspec.field(default_factory=dict)  # by group; a node without groups is of TOP_LEVEL
    collected_at: str = msgspec.field(default_factory=now)
    skipped: tuple[str, ...] = ()  # globs of the checks whose probing was left out
    active: bool = False  # `--active` was asked for
    note: str | None = None  # shown atop every report
