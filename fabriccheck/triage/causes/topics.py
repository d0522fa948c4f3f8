"""An error whose wording is unknown, but whose topic shows on which side of the NIC it arose."""

from __future__ import annotations

import re

from fabriccheck.triage.causes.plain import PLAIN_CAUSES, stated
from fabriccheck.triage.causes.warnings import not_worked_around, printed_on
from fabriccheck.triage.diagnosis import Diagnosis
from fabriccheck.triage.events import Event, precedes
from fabriccheck.triage.joblog import JobLog
from fabriccheck.triage.signatures.topics import topic_of
from fabriccheck.triage.symptoms import (
    NEAR_END,
    NEAR_TRACEBACK,
    SAMPLE,
    WAITS,
    about,
    has_job,
    is_a_trap,
    is_mistake,
    is_relayed,
    signs_of_work,
)

LAST_LINES = 3  # that may follow an error, such as a hint or the shell's prompt

_HANG_UPS = ("closed", "connect", "truncated", "rendezvous")
_TURNED_AWAY = re.compile(r"refused|reset by|closed by")
_OF_THE_START = re.compile(r"(?i)fi_getinfo|provider|protocol|initializ|open.device|plugin\b(?!\.)")
_SEVERE = re.compile(
    r"(?i)error|denied|fatal|fail|abort|panic|what\(\)|ssh: |fault|CCL WARN|non-zero|null value|bad address"
    r"|stopping|was called|not found$"
)


def failed_at(log: JobLog) -> Diagnosis | None:
    """The earliest error that decides a side; or else a crash that no communication had a part in."""
    network, node = _in_network(log), _in_node(log)
    if network and node and not precedes(network[0], node[0]):
        events = node if precedes(node[0], network[0]) and node[0].stack else network if _one_file(log) else []
    else:
        crashes = _crashes(log)  # they come before any error of the network
        if network:
            events = crashes or ([] if any(precedes(crash, network[0]) for crash in about(log, "crash")) else network)
        else:
            events = node or crashes or _last_warnings(log)
    names = [topic.name if (topic := topic_of(event.text, event.host)) else "own_error" for event in events]
    if not events or ({"own_error", "signal", "failed_transfer"}.isdisjoint(names) and printed_on(log, events)):
        return None
    return stated(PLAIN_CAUSES[next((name for name in names if name != "rdma"), "rdma")], events)


def _one_file(log: JobLog) -> bool:
    return len(log.files) == 1 and has_job(log)


def _in_network(log: JobLog) -> list[Event]:
    if any(map(is_mistake, log.of("exception"))):
        return []
    refusals = [event for event in about(log, "peer", "library") if _TURNED_AWAY.search(event.text)]
    earlier = log.of(*WAITS, "stall", *_HANG_UPS, "completion")[:SAMPLE] + refusals
    # PyTorch repeats NCCL's last warning, which may be that of a plugin that gave way to another at the start.
    had_network = log.completed or log.of("devices") or signs_of_work(log)
    events = [
        event
        for event in not_worked_around(log, about(log, "network"))
        if _is_last_word(log, event)
        and not (had_network and _OF_THE_START.search(event.text))
        and not any(precedes(other, event) or _is_same_line(other, event) for other in earlier)
    ]
    # A library that can't use one transport takes another, so something must show that the job stopped there.
    stopped = any(_stopped_at(log, event) or _lines_after(log, event) <= NEAR_END for event in events)
    return events if stopped or _traffic_failed(log) else []


def _in_node(log: JobLog) -> list[Event]:
    if log.of(*WAITS, "stall", "completion", "verbs", "modify_qp"):
        return []
    waits = about(log, "peer") + log.of(*_HANG_UPS)[:SAMPLE]
    blames_library = _traffic_failed(log) or about(log, "library")
    return [
        event
        for event in about(log, "node")
        if _is_last_word(log, event)
        and not is_a_trap(log, event)
        and all(precedes(event, wait) for wait in waits)
        # Scripts and optional imports complain of much, so only a library's own words explain its failure.
        and (event.stack or _stopped_at(log, event))
        and (event.stack or not blames_library or _is_an_account(event))
    ]


def _crashes(log: JobLog) -> list[Event]:
    if log.of("rdma_frame", "stall", *WAITS):
        return []
    others = about(log, "network", "peer", "library") + log.of("library_error", "transport", *_HANG_UPS)
    others += [report for report in log.of("failure") if report.stack == "nccl"]
    return [
        event
        for event in about(log, "crash") or ([] if about(log, "network") else _reasons_to_abort(log))
        if _stopped_at(log, event) or _only_frames_follow(log, event)
        if all(precedes(event, other) for other in others[:SAMPLE])
    ]


def _only_frames_follow(log: JobLog, crash: Event) -> bool:
    ending = log.endings[crash.file]
    if ending.work_after(crash.line) or ending.goodbye:
        return False
    return bool(re.search(r"(?i)fault|backtrace", crash.text)) and _lines_after(log, crash) <= NEAR_TRACEBACK


def _reasons_to_abort(log: JobLog) -> list[Event]:
    """A program calls MPI_Abort itself, after it has said why."""
    aborts = [report for report in log.of("failure") if "mpi_abort" in report.text.lower()]
    errors = log.endings[aborts[0].file].errors if aborts else []
    return [error for error in errors if error.kind == "error" and _is_an_account(error) and precedes(error, aborts[0])]


def _is_last_word(log: JobLog, event: Event) -> bool:
    """No communicator completed after it; and the job is known to have failed, or neither worked on nor ended well."""
    ending = log.endings[event.file]
    succeeded = not event.stack and any(sign.kind == "success" for sign in ending.work)
    went_well = (ending.work_after(event.line) or ending.goodbye or succeeded) and not log.of("failure", "exit")
    return log.last_init.get(event.file, 0) < event.line and not went_well


def _last_warnings(log: JobLog) -> list[Event]:
    """Some libraries have no level above the warning. One counts where the log ends in it, with no work or wait."""
    if log.of(*WAITS, "stall", "completion", *_HANG_UPS) or log.completed or about(log, "peer", "crash"):
        return []
    if any(ending.work for ending in log.endings.values()):
        return []
    warnings = not_worked_around(log, about(log, "network", kind="complaint"))
    return warnings if any(_lines_after(log, event) <= LAST_LINES for event in warnings) else []


def _traffic_failed(log: JobLog) -> bool:
    relayed = any(is_relayed(event) and event.stack for event in log.of("exception"))
    return relayed or bool(log.of(*WAITS, *_HANG_UPS, "transport")) or any(e.stack == "nccl" for e in log.of("failure"))


def _stopped_at(log: JobLog, event: Event) -> bool:
    """A report of the job's end comes with it; or it is severe, and the log ends there."""
    ending = log.endings[event.file]
    if event.kernel:
        return True
    if ending.work_after(event.line):
        return False
    reports = [report.line for report in log.of("failure", "exit", "exception")[:SAMPLE] if report.file == event.file]
    if any(abs(line - event.line) <= NEAR_END for line in reports):
        return True
    errors = sum(error.line >= event.line for error in ending.errors)
    return bool(_SEVERE.search(event.text)) and _lines_after(log, event) <= errors * LAST_LINES


def _lines_after(log: JobLog, event: Event) -> int:
    return log.endings[event.file].lines_after(event.line)


def _is_an_account(event: Event) -> bool:
    """The line in which a program says why it ends."""
    return bool(re.search(r"(?i)what\(\)|check failed|fatal|mpi_err|error:|ssh: |was called", event.text))


def _is_same_line(one: Event, other: Event) -> bool:
    return (one.file, one.line) == (other.file, other.line)
