"""The signs that a job failed, which say nothing yet of why; and what lies near enough in time to explain them."""

from __future__ import annotations

import re

from fabriccheck.triage.events import CLOCK_SKEW, Event, precedes
from fabriccheck.triage.joblog import JobLog

USUAL_TIMEOUT = 1800.0  # seconds; PyTorch's longest default
LEAD = 900.0  # a cause may come this long before the collective that it stalls
LAG = 120.0  # and syslog may stamp it this much after the failure
SAMPLE = 100  # of the first symptoms, against which other lines are ordered

WAITS = ("timeout", "gloo_timeout", "absent", "lagging")
BREAKS = ("completion", "transport", "modify_qp", "verbs", "closed", "connect", "truncated", "rendezvous")

# Exceptions that pass on another process's failure.
_RELAYED = re.compile(
    r"(?i)nccl|rccl|gloo|\bdist\w+Error|c10d|ChildFailed|^Signal|Rendezvous|CalledProcess|Process(Exited|Raised)"
    r"|barrier|timed? ?out|connect|broken ?pipe|EOFError|socket|Ray\w*Error|Actor\w*Error|Engine\w*Error"
    r"|between collectives|signal: Terminated|out ?of ?memory|ALLOC_FAILED|bad_alloc"
)


def is_relayed(exception: Event) -> bool:
    return bool(_RELAYED.search(f"{exception.get('name')}Error {exception.get('message')}"))


def is_uncaught(exception: Event) -> bool:
    """PyTorch's exception hook marks these with the rank. Any other traceback may have been caught and logged."""
    return bool(re.search(r"\[rank\d+\]: ?[\w.]+(?::|$)", exception.text)) or not exception.text


def was_fatal(log: JobLog, exception: Event) -> bool:
    """It ends its log, or is of a kind that programs don't survive."""
    deadly = exception.get("name").startswith(("Dist", "ChildFailed", "Accelerator"))
    return deadly or "CUDA error" in exception.get("message") or exception.line == log.last_line.get(exception.file)


def network_symptoms(log: JobLog) -> list[Event]:
    relayed = [event for event in log.of("exception") if is_relayed(event) and is_uncaught(event)]
    return log.of(*BREAKS, *WAITS, "failure") + relayed


def failures(log: JobLog) -> list[Event]:
    fatal = [event for event in log.of("exception") if was_fatal(log, event)]
    signs = network_symptoms(log) + fatal + log.of("exit", "cancelled")
    tidy_end = log.destroyed and all(sign.kind == "closed" and sign.pid for sign in signs)  # NCCL's own shutdown
    return [] if tidy_end else signs


def near_failure(log: JobLog, events: list[Event]) -> list[Event]:
    """Without those whose stamps put them long before the job's failure or after it, and those of other hosts."""
    bystanders = {host for host in {event.host for event in events if event.kernel} if log.is_bystander(host)}
    events = [event for event in events if event.host not in bystanders]
    signs = failures(log)
    if log.destroyed and not signs and not log.of("oom"):  # the job ended well, so the kernel speaks of another
        return [event for event in events if not event.kernel]
    times = [event.time for event in signs if event.time is not None]
    if not times:
        return events
    waits = [ms / 1000 for event in log.of("timeout", "gloo_timeout") if (ms := event.number("ms"))]
    earliest, latest = min(times) - max(waits, default=USUAL_TIMEOUT) - LEAD, min(times) + LAG
    return [event for event in events if event.time is None or earliest <= event.time <= latest]


def before_teardown(log: JobLog, events: list[Event]) -> list[Event]:
    """Without those that are stamped later than the first time-out, and so belong to the job's teardown."""
    times = [event.time for event in log.of(*WAITS) if event.time is not None]
    limit = min(times, default=float("inf")) + CLOCK_SKEW
    return [event for event in events if event.time is None or event.time <= limit]


def unprovoked(log: JobLog, deaths: list[Event]) -> list[Event]:
    """Without the deaths that came after the time-outs, or of a rank that had already met a failure."""
    first: dict[int | None, Event] = {}
    for symptom in log.of(*WAITS, "completion", "modify_qp"):
        first.setdefault(symptom.rank, symptom)
    return [
        death
        for death in before_teardown(log, deaths)
        if not (death.rank is not None and death.rank in first and precedes(first[death.rank], death))
    ]
