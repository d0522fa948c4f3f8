"""The answer, as users and scripts get it."""

from __future__ import annotations

import msgspec

from fabriccheck.checks.findings import Finding
from fabriccheck.triage.causes.devices import link_losses
from fabriccheck.triage.causes.processes import HARDWARE_XIDS
from fabriccheck.triage.diagnosis import Diagnosis, Verdict, distinct
from fabriccheck.triage.events import Event
from fabriccheck.triage.joblog import JobLog
from fabriccheck.triage.next_steps import next_steps
from fabriccheck.triage.symptoms import is_relayed

MOST_LINES = 8


class Line(msgspec.Struct, frozen=True):
    file: str
    line: int
    text: str


class Endpoint(msgspec.Struct, frozen=True):
    """An address or a device of the log, found in the cluster."""

    address: str
    node: str
    port: str | None  # "mlx5_0:1"; None for an interface without RDMA
    interface: str | None
    far_end: str | None = None  # of its cable: "leaf3 port swp7"


class Explanation(msgspec.Struct, kw_only=True):
    schema_version: int = 1
    verdict: Verdict
    cause: str | None
    summary: str
    ranks: list[int]
    hosts: list[str]
    evidence: list[Line]
    next: list[str]
    notes: list[str]
    endpoints: list[Endpoint] = []
    findings: list[Finding] = []


def present(log: JobLog, diagnosis: Diagnosis, others: list[Diagnosis], source: str = "") -> Explanation:
    """`source` is the option, if any, with which the suggested commands reach the nodes."""
    asides = _asides(log, diagnosis, others)
    return Explanation(
        verdict=diagnosis.verdict,
        cause=diagnosis.cause,
        summary=diagnosis.summary,
        ranks=diagnosis.ranks,
        hosts=diagnosis.hosts,
        evidence=_lines(diagnosis.evidence),
        next=next_steps(log, diagnosis, source),
        notes=[*(_note(other.summary, other.evidence[0]) for other in others), *asides, *log.notes],
    )


def _lines(events: list[Event]) -> list[Line]:
    """Two lines of each kind before any more of one, so that repeats crowd nothing out."""
    kinds: dict[str, list[Event]] = {}
    for event in [event for event in events if event.text] or events:
        kinds.setdefault(event.kind, []).append(event)
    share = max(2, MOST_LINES // 2 if len(kinds) < 3 else 0)
    lines = (
        Line(e.file, e.line, e.text or f"(a line of rank {e.rank})") for kind in kinds.values() for e in kind[:share]
    )
    return distinct(lines)[:MOST_LINES]


def _asides(log: JobLog, diagnosis: Diagnosis, others: list[Diagnosis]) -> list[str]:
    """What looks alarming and did not decide the verdict."""
    used = {event.kind for event in diagnosis.evidence}
    staged = [] if any("direct" in event.fields for event in log.of("channel")) else log.of("channel")
    staged = [] if any(other.cause == "gpu.direct" for other in others) else staged
    xids = log.of("xid")
    asides = {
        "A link went down, but nothing ties that to a failure.": [event for event, _ in link_losses(log)],
        "A GID table changed while the job ran, which breaks connections that use the old entry.": log.of("gid_change"),
        "A GPU reported a hardware fault at another time or on another host.": [
            e for e in xids if e.number("xid") in HARDWARE_XIDS
        ],
        "A GPU logged an Xid that shows no hardware fault.": [e for e in xids if e.number("xid") not in HARDWARE_XIDS],
        "The OOM killer ended a process that does not seem to be this job's.": log.of("oom_kill"),
        "Some ranks have fewer RDMA ports than others.": log.of("mixed_counts"),
        "No connection used GPUDirect; `fabriccheck run` tells whether these nodes could.": [
            event for event in staged if event.get("name") != "Socket" and not used & {"direct_off", "setting"}
        ],
        "An exception was logged.": [event for event in log.of("exception") if not is_relayed(event)],
        "Slurm ended an earlier attempt of the job.": log.survived("cancelled"),
        "The job went on after an error.": [] if log.survived("cancelled") else log.survived(),
        "The kernel reported a fault of a NIC.": log.of("nic_firmware", "nic_pcie", "nic_module"),
        "NCCL logged a warning.": log.of("warning") if diagnosis.verdict == "no-failure" else [],
    }
    return [_note(text, events[0]) for text, events in asides.items() if events and events[0].kind not in used]


def _note(text: str, event: Event) -> str:
    return f"{text} ({event.file}:{event.line})"
