"""One cause, one finding: gather the faults of many ports and nodes, and set aside those that are waived."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from fnmatch import fnmatchcase
from operator import itemgetter

from msgspec.structs import asdict, replace

from fabriccheck.checks.base import Blind, Fault
from fabriccheck.checks.engine import Judged
from fabriccheck.checks.findings import Finding, Unchecked, WaivedFinding
from fabriccheck.facts.job import Waiver
from fabriccheck.text import counted, folded

EXAMPLES = 4
COMMANDS = 3
NOTES = 12
TWINS_NAMED = 8
_ADDRESS = re.compile(r"\d\.\d+\.\d+\.\d|::")


def group_findings(
    verdicts: Iterable[Judged], waivers: Sequence[Waiver], today: date, group: str | None
) -> Iterator[Finding]:
    """Waived ones come as `WaivedFinding`. A lapsed waiver is named in the evidence."""
    causes: dict[tuple[object, ...], tuple[Waiver | None, bool, list[Judged]]] = {}
    for whole in verdicts:
        for waiver, judged in _by_waiver(whole, waivers, today):
            key = (judged.check, judged.fault.summary, judged.severity, judged.remedy, judged.releases, id(waiver))
            causes.setdefault(key, (waiver, whole.fault.only is not None, []))[2].append(judged)
    for waiver, personal, alike in causes.values():
        finding = _finding(alike, group, personal)
        if waiver is None:
            yield finding
        elif waiver.expires >= today:
            yield WaivedFinding(**asdict(finding), reason=waiver.reason, expires=waiver.expires.isoformat())
        else:
            yield replace(
                finding, evidence=[*finding.evidence, f"Its waiver ended on {waiver.expires}: {waiver.reason}"]
            )


def group_unchecked(blind: Iterable[tuple[str, Blind]]) -> list[Unchecked]:
    nodes: dict[tuple[str, str, str], set[str]] = {}
    for check, gap in blind:
        nodes.setdefault((check, gap.reason, gap.fix), set()).update(_names(gap))
    return [Unchecked(check, sorted(names), reason, fix) for (check, reason, fix), names in nodes.items()]


def _names(word: Fault | Blind) -> Sequence[str]:
    return word.member.names if word.only is None else word.only


def _by_waiver(judged: Judged, waivers: Sequence[Waiver], today: date) -> Iterator[tuple[Waiver | None, Judged]]:
    fitting = [waiver for waiver in waivers if fnmatchcase(judged.check, waiver.check)]
    if not fitting:
        yield None, judged
        return
    left = list(_names(judged.fault))
    for waiver in [*sorted(fitting, key=lambda waiver: waiver.expires < today), None]:
        covered = set(waiver.hosts if waiver and waiver.hosts else left)
        if names := tuple(name for name in left if name in covered):
            yield waiver, replace(judged, fault=judged.fault.but(only=names))
            left = [name for name in left if name not in covered]


def _finding(alike: list[Judged], group: str | None, personal: bool) -> Finding:
    """`personal`: the check itself named the nodes, so its evidence is their own."""
    first, faults = alike[0], [judged.fault for judged in alike]
    places: dict[int, tuple[Sequence[str], list[str]]] = {}  # by list of names, which twins' faults share
    for fault in faults:
        places.setdefault(id(_names(fault)), (_names(fault), []))[1].extend(fault.where)
    where: dict[str, list[str]] = {}
    for names, found in places.values():
        unique = list(dict.fromkeys(found))
        for name in names:
            where[name] = list(dict.fromkeys(where[name] + unique)) if name in where else unique
    return Finding(
        check=first.check,
        severity=first.severity,
        remedy=first.remedy,
        nodes=sorted(where),
        where=dict(sorted(where.items())),
        releases=first.releases,
        summary=first.fault.summary,
        evidence=_evidence(faults, personal),
        fix=_fix(faults),
        group=group,
    )


def _evidence(faults: list[Fault], personal: bool) -> list[str]:
    """Examples from as many nodes as possible, then what holds for the finding as a whole."""
    turns: Counter[object] = Counter()
    ranked: list[tuple[int, int, Fault]] = []
    for fault in faults:
        ranked.append((turns[fault.member, fault.only], len(ranked), fault))
        turns[fault.member, fault.only] += 1
    count = len(faults) if len(faults) <= EXAMPLES else max(2, min(len(turns), EXAMPLES))
    examples = [_example(fault, personal) for _, _, fault in sorted(sorted(ranked)[:count], key=itemgetter(1))]
    rest = sum(len(_names(fault)) for fault in faults) - sum(covered for _, covered in examples)
    notes = list(dict.fromkeys(note for fault in faults for note in fault.notes))
    lines = [line for line, _ in examples]
    if rest:
        lines.append(f"... and {rest:,} more like these")
    return lines + notes[:NOTES]


def _example(fault: Fault, personal: bool) -> tuple[str, int]:
    """A line, and how many nodes it speaks for. An address in it is that of the first twin alone."""
    names = _names(fault)
    if personal or not _ADDRESS.search(fault.evidence):
        return f"{folded(names[:TWINS_NAMED])}: {fault.evidence}", min(len(names), TWINS_NAMED)
    if fault.member.name not in names:
        return f"{names[0]} is like {fault.member.name}: {fault.evidence}", 1
    return f"{fault.member.name}: {fault.evidence}", 1


def _fix(faults: list[Fault]) -> str:
    """The advice, then a line of commands for each set of nodes that takes the same."""
    advice = list(dict.fromkeys(fault.fix for fault in faults))
    by_node: dict[str, dict[str, None]] = {}
    for fault in faults:
        for name in _names(fault) if fault.command else ():
            by_node.setdefault(name, {})[fault.command or ""] = None
    by_command: dict[str, list[str]] = {}
    for name, commands in by_node.items():
        by_command.setdefault("; ".join(commands), []).append(name)
    lines = [f"On {folded(names)}: {command}" for command, names in list(by_command.items())[:COMMANDS]]
    rest = sum(map(len, list(by_command.values())[COMMANDS:]))
    if rest:
        lines.append(f"For the other {counted(rest, 'node')}, run with -w NODE.")
    return "\n".join([*advice[:COMMANDS], *lines])
