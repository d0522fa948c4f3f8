"""Line rate. Like ports are paired off, and each slow one is measured again with one that was fast."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from statistics import median_high

from fabriccheck.active.locate import LOOK_AHEAD
from fabriccheck.active.trials import Failed, Passed, Plan, Port, Trial, Void
from fabriccheck.checks.active import SLOW_BELOW
from fabriccheck.facts.active import Rate, Untested

MESSAGE = 65536
SECONDS = 4  # perftest leaves out the first and the last
ROUNDS = 5
SLOW_READINGS = 2  # a port is slow only if it is so this often

Reading = tuple[float, Port]  # Gb/s, and with whom


def like_of(port: Port) -> Hashable:
    return id(port.nic.member.likes), port.nic.model, port.facts.gbps


def rates(ports: list[Port]) -> Plan[dict[Port, Rate | Untested]]:
    """Of like ports, whatever their rail. A port is in one trial at a time."""
    readings: dict[Port, list[Reading]] = {port: [] for port in ports}
    gaps: dict[Port, Untested] = {}
    rails: dict[int, list[Port]] = {}
    for port in ports:
        rails.setdefault(port.rail, []).append(port)
    for _ in range(ROUNDS):
        fast = _fast(readings)
        trials = [trial for rail in rails.values() for trial in _matching(rail, readings, fast, gaps)]
        if not trials:
            break
        for trial, outcome in zip(trials, (yield trials), strict=True):
            if isinstance(outcome, Passed) and outcome.gbps is not None:
                readings[trial.one].append((outcome.gbps, trial.other))
                readings[trial.other].append((outcome.gbps, trial.one))
            elif isinstance(outcome, Void):
                gaps |= outcome.reasons
            else:
                detail = f"at line rate, {outcome.detail}" if isinstance(outcome, Failed) else "perftest gave no rate"
                gaps |= dict.fromkeys((trial.one, trial.other), Untested("trouble", detail))
    median, fast = _median(readings), _fast(readings)
    found: dict[Port, Rate | Untested] = {}
    for port, own in readings.items():
        if own:
            gbps, partner = max(own, key=lambda reading: (reading[1] in fast, reading[0]))
            found[port] = Rate(_best(own) if port in fast else gbps, median, partner.as_peer(), partner in fast)
        else:
            found[port] = gaps.get(port, Untested("no-partner"))
    return found


def _best(own: list[Reading]) -> float:
    return max(gbps for gbps, _ in own)


def _median(readings: dict[Port, list[Reading]]) -> float:
    return median_high([_best(own) for own in readings.values() if own] or [0.0])


def _fast(readings: dict[Port, list[Reading]]) -> set[Port]:
    floor = SLOW_BELOW * _median(readings)
    return {port for port, own in readings.items() if own and _best(own) >= floor}


def _matching(
    rail: list[Port], readings: dict[Port, list[Reading]], fast: set[Port], gaps: dict[Port, Untested]
) -> Iterator[Trial]:
    """Each port in doubt with a fast one, or failing that with another, preferably one that it has not met."""

    def settled(port: Port) -> bool:
        own = readings[port]
        return port in fast or sum(partner in fast for _, partner in own) >= SLOW_READINGS

    present = [port for port in rail if port not in gaps or gaps[port].gap != "lost"]
    doubted = deque(sorted((p for p in present if not settled(p)), key=lambda p: (p in gaps, len(readings[p]))))
    good = deque(port for port in present if port in fast)
    while doubted:
        port = doubted.popleft()
        met = [partner for _, partner in readings[port]]
        for pool in (good, doubted):
            near = (pool[place] for place in range(min(len(pool), LOOK_AHEAD)))
            free = [other for other in near if other.node != port.node and met.count(other) < SLOW_READINGS]
            if free:
                partner = min(free, key=met.count)
                pool.remove(partner)
                yield Trial(port, partner, size=MESSAGE, duration=SECONDS)
                break
