"""The report as metrics for node_exporter's textfile collector.

The series are the same in every report, zeros included, so that alerts resolve. Only two metrics name nodes, and
those are cut off.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from fabriccheck import __version__
from fabriccheck.audit.result import EXIT_CODES, Report
from fabriccheck.checks.catalog import CHECKS
from fabriccheck.checks.findings import RANK, Finding
from fabriccheck.facts.merge import parse_time
from fabriccheck.report.standing import STANDINGS, standings
from fabriccheck.text import printable

MOST_NAMED = 100  # series of each metric that names nodes
LONGEST_LABEL = 253  # that of a DNS name

Samples = Iterable[tuple[Sequence[str], int]]


class Metric(NamedTuple):
    name: str
    help: str
    labels: tuple[str, ...]
    samples: Samples


def render_prometheus(report: Report) -> str:
    metrics = (*_of_the_run(report), *_by_check(report), *_by_node(report))
    return "".join(f"{line}\n" for metric in metrics for line in _lines(metric))


def _of_the_run(report: Report) -> Iterator[Metric]:
    collected = int(parse_time(report.snapshot.collected_at).timestamp())
    nodes = Counter(standings(report).values())
    ports = {
        (name, nic.id): nic.active
        for job in report.jobs
        for nic in job.cluster.fabric_nics()
        for name in nic.member.names
    }
    up = sum(ports.values())
    yield Metric("build_info", "The version of fabriccheck.", ("version",), [([__version__], 1)])
    yield Metric("collected_timestamp_seconds", "When the nodes were read.", (), [([], collected)])
    verdicts = [([verdict], int(verdict == report.verdict)) for verdict in EXIT_CODES]
    yield Metric("verdict", "1 for the verdict of the run, 0 for the others.", ("verdict",), verdicts)
    yield Metric("nodes", "Nodes by their worst finding.", ("state",), [([state], nodes[state]) for state in STANDINGS])
    states = [(["up"], up), (["down"], len(ports) - up)]
    yield Metric("fabric_ports", "Ports of the compute fabric.", ("state",), states)


def _by_check(report: Report) -> Iterator[Metric]:
    findings: dict[tuple[str, str], list[Finding]] = {key: [] for key in product(CHECKS, RANK)}
    for finding in report.findings:
        findings[finding.check, finding.severity].append(finding)
    affected = [(key, len({name for f in some for name in f.nodes})) for key, some in findings.items()]
    counts = [(key, len(some)) for key, some in findings.items()]
    yield Metric("findings", "Findings that are not waived.", ("check", "severity"), counts)
    yield Metric("affected_nodes", "Nodes with a finding that is not waived.", ("check", "severity"), affected)
    for name, help, entries in (
        ("waived_nodes", "Nodes with a waived finding.", report.waived),
        ("unchecked_nodes", "Nodes on which the check could not see all that it needs.", report.unchecked),
    ):
        nodes = Counter(check for check, _ in {(entry.check, node) for entry in entries for node in entry.nodes})
        yield Metric(name, help, ("check",), [([check], nodes[check]) for check in CHECKS])


def _by_node(report: Report) -> Iterator[Metric]:
    """Of equally bad findings those on few nodes come first: there, the names are the news."""
    faults = [finding for finding in report.findings if finding.severity != "info"]
    faults.sort(key=lambda finding: (-RANK[finding.severity], len(finding.nodes)))
    faulty = dict.fromkeys((_cut(name), f.check, f.severity) for f in faults for name in f.nodes)
    silent = dict.fromkeys((_cut(node.name), _cut(node.status)) for node in report.snapshot.nodes if not node.facts)
    yield Metric(
        "node_finding",
        f"1 for each error or warning of a node, for the worst {MOST_NAMED}.",
        ("node", "check", "severity"),
        [(labels, 1) for labels in islice(faulty, MOST_NAMED)],
    )
    yield Metric(
        "node_without_facts",
        f"1 for each node that gave no facts, for the first {MOST_NAMED}.",
        ("node", "status"),
        [(labels, 1) for labels in islice(silent, MOST_NAMED)],
    )
    omitted = sum(max(0, len(named) - MOST_NAMED) for named in (faulty, silent))
    yield Metric("node_series_omitted", "Series left out of the two metrics that name nodes.", (), [([], omitted)])


def _cut(text: str) -> str:
    return printable(text)[:LONGEST_LABEL]


def _lines(metric: Metric) -> Iterator[str]:
    name = f"fabriccheck_{metric.name}"
    yield f"# HELP {name} {metric.help}"
    yield f"# TYPE {name} gauge"
    for values, value in metric.samples:
        escaped = (text.replace("\\", "\\\\").replace('"', '\\"') for text in values)
        labels = ",".join(f'{label}="{text}"' for label, text in zip(metric.labels, escaped, strict=True))
        yield f"{name}{{{labels}}} {value}" if labels else f"{name} {value}"
