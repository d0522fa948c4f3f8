"""Cut a round into parts that fit the controller and the nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from fabriccheck.active.trials import Trial

MOST_ENDS = 64  # processes on one node at once


def batches(trials: Sequence[Trial], capacity: int) -> Iterator[list[int]]:
    """Indexes of trials that can run at once, among at most `capacity` nodes."""
    nodes: set[str] = set()
    group: list[int] = []
    for index in sorted(range(len(trials)), key=lambda index: trials[index].one.node):
        pair = {trials[index].one.node, trials[index].other.node}
        if len(nodes) + len(pair - nodes) > capacity:
            yield from _waves(trials, group)
            nodes, group = set(), []
        nodes |= pair
        group.append(index)
    yield from _waves(trials, group)


def _waves(trials: Sequence[Trial], indexes: list[int]) -> list[list[int]]:
    waves: list[tuple[Counter[str], list[int]]] = []
    for index in indexes:
        one, other = trials[index].one.node, trials[index].other.node
        wave = next((wave for wave in waves if wave[0][one] < MOST_ENDS > wave[0][other]), None)
        if wave is None:
            waves.append(wave := (Counter(), []))
        wave[0][one] += 1
        wave[0][other] += 1
        wave[1].append(index)
    return [members for _, members in waves]
