"""Drain and resume this node, within the limit on how much of the cluster fabriccheck may hold."""

from __future__ import annotations

import math
import time
from contextlib import suppress

from fabriccheck.slurm.control import NodeState, SlurmError, ask, node_states
from fabriccheck.slurm.reasons import OURS

SECONDS = 4.0  # for each call of scontrol
# Slurm stamps a Reason to the second. After this long, every node that drained no later than we did is visible.
SETTLING = 1.1
UNDO_TRIES = 3


def drain(name: str, reason: str, limit: str, *, exit_only: bool) -> str | None:
    """Give why the node stays in service, or None if it is out. Before raising SlurmError, it undoes its drain."""
    own = state_of(name)
    if any(flag.startswith(("DRAIN", "DOWN", "FAIL")) for flag in own.state.split("+")):
        return None  # it is out already, and its Reason stands
    if own.reason:  # as before a planned reboot; a drain under that Reason would escape the limit
        return f"the node has another's Reason ({own.reason})"
    cluster = _cluster()
    allowed = allowance(limit, sum(node.has_gpus or not own.has_gpus for node in cluster))
    full = f"fabriccheck has drained as many nodes as --drain-limit {limit} allows"
    if len(_ours(cluster)) >= allowed:
        return full
    if exit_only:
        return None
    kept = False
    try:
        _update(name, "state=drain", f"reason={reason}")
        # A job's prologs all run at once, and all find room. So each looks for its place in the queue afterwards.
        time.sleep(SETTLING)
        kept = name not in _ours(_cluster())[allowed:]
    finally:
        if not kept:
            _undo(name, reason)
    return None if kept else full


def _undo(name: str, reason: str) -> None:
    """slurmctld is busiest just when many nodes must step back, so one failure is not the last word."""
    for _ in range(UNDO_TRIES):
        with suppress(SlurmError):
            resume(name, reason)
            return
    raise SlurmError(f"Slurm stopped answering, and {name} may have stayed drained. See `sinfo -R`")


def resume(name: str, reason: str) -> bool:
    """Undo our drain, unless someone has put another Reason in its place. UNDRAIN leaves a DOWN node down."""
    ours = state_of(name).reason == reason
    if ours:
        _update(name, "state=undrain")
    return ours


def state_of(name: str) -> NodeState:
    return next(iter(node_states(ask("scontrol", "show", "node", name, seconds=SECONDS))), NodeState(name))


def allowance(limit: str, nodes: int) -> int:
    """A share rounds up, so that a small cluster can lose one node."""
    return math.ceil(float(limit[:-1]) * max(nodes, 1) / 100) if limit.endswith("%") else int(limit)


def _cluster() -> list[NodeState]:
    return node_states(ask("scontrol", "show", "node", seconds=SECONDS))


def _ours(cluster: list[NodeState]) -> list[str]:
    """In the order in which they were drained. Under NHC, our words follow a prefix of its own."""
    ours = [node for node in cluster if OURS in node.reason]
    return [node.name for node in sorted(ours, key=lambda node: (node.since, node.name))]


def _update(name: str, *words: str) -> None:
    ask("scontrol", "update", f"nodename={name}", *words, seconds=SECONDS)
