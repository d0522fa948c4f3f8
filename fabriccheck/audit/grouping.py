"""One cause, one finding: gather the faults of many ports and nodes, and set aside those that are waived."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from fnmatch import fnmatchcase

from msgspec.structs import asdict, replace

from fabriccheck.checks.base import Blind, Fault
from fabriccheck.checks.engine import Judged
from fabriccheck.checks.findings import Finding, Unchecked, WaivedFinding
from fabriccheck.facts.job import Waiver
from fabriccheck.text import counted, folded

EXAMPLES = 4
COMMANDS = 3


def group_findings(
    verdicts: Iterable[Judged], waivers: Sequence[Waiver], today: date, group: str | None
) -> Iterator[Finding]:
    """Waived ones come as `WaivedFinding`. A lapsed waiver is named in the evidence."""
    causes: dict[tuple[object, ...], tuple[Waiver | None, list[Judged]]] = {}
    for whole in verdicts:
        for waiver, judged in _by_waiver(whole, waivers, today):
            key = (judged.check, judged.fault.summary, judged.severity, judged.remedy, judged.releases, id(waiver))
            causes.setdefault(key, (waiver, []))[1].append(judged)
    for waiver, alike in causes.values():
        finding = _finding(alike, group)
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


def _finding(alike: list[Judged], group: str | None) -> Finding:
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
        evidence=_evidence(faults),
        fix=_fix(faults),
        group=group,
    )


def _evidence(faults: list[Fault]) -> list[str]:
    """Examples from as many nodes as possible. Addresses in them are the first twin's, so that is who is named."""
    turns: dict[str, int] = {}
    lines: dict[str, int] = {}
    for fault in faults:
        names = _names(fault)
        name = names[0] if fault.member.name not in names[:1] and len(names) == 1 else fault.member.name
        turns[name] = turns.get(name, -1) + 1
        lines.setdefault(f"{name}: {fault.evidence}", turns[name])
    total = sum(len(_names(fault)) for fault in faults)
    count = EXAMPLES if total <= EXAMPLES else max(2, min(len(turns), EXAMPLES))
    shown = set(sorted(lines, key=lines.__getitem__)[:count])
    more = [f"... and {total - len(shown):,} more like these"] if total > len(shown) else []
    notes = list(dict.fromkeys(note for fault in faults for note in fault.notes))
    return [line for line in lines if line in shown] + more + notes[:12]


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
    lines += [f"For the other {counted(rest, 'node')}, run with -w NODE."] * bool(rest)
    return "\n".join([*advice[:COMMANDS], *lines])
