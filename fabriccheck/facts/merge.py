"""Several snapshots as one."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone

from msgspec import convert
from msgspec.structs import replace

from fabriccheck.facts.counters import counters_of
from fabriccheck.facts.node import EarlierCounters, Node
from fabriccheck.facts.snapshot import Snapshot


def parse_time(text: str) -> datetime:
    moment = convert(text, datetime)
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def merged(snapshots: Sequence[Snapshot]) -> Snapshot:
    """Keep the latest word on each node and group. Of two with the same time, the one listed last is the later."""
    ordered = sorted(snapshots, key=lambda snapshot: parse_time(snapshot.collected_at))
    nodes: dict[str, Node] = {}
    origin: dict[str, int] = {}
    last_with_facts: dict[str, Node] = {}
    for position, snapshot in enumerate(ordered):
        for node in snapshot.nodes:
            nodes[node.name] = _with_earlier(node, last_with_facts.get(node.name))
            origin[node.name] = position
            if node.facts:
                last_with_facts[node.name] = nodes[node.name]
    # How a run was made matters only while one of its nodes is left.
    current = [ordered[position] for position in sorted(set(origin.values()))]
    return Snapshot(
        nodes=list(nodes.values()),
        jobs={group: job for snapshot in ordered for group, job in snapshot.jobs.items()},
        collected_at=current[-1].collected_at,
        skipped=tuple(dict.fromkeys(glob for snapshot in current for glob in snapshot.skipped)),
        active=any(snapshot.active for snapshot in current),
        note=" ".join(dict.fromkeys(snapshot.note for snapshot in current if snapshot.note)) or None,
    )


def _with_earlier(node: Node, previous: Node | None) -> Node:
    before, now = previous and previous.facts, node.facts
    if not (previous and before and now and now.boot_id and now.boot_id == before.boot_id):
        return node
    if before.uptime is None or now.uptime is None or before.uptime > now.uptime:
        return node
    if before.uptime == now.uptime:  # the same reading again
        return replace(node, earlier=node.earlier or previous.earlier)
    return replace(node, earlier=EarlierCounters(before.uptime, counters_of(before)))
