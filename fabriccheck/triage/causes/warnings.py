"""Whether a warning that jobs often survive is what stopped this one."""

from __future__ import annotations

from fabriccheck.triage.ending import A_PAGE
from fabriccheck.triage.events import Event
from fabriccheck.triage.joblog import JobLog
from fabriccheck.triage.symptoms import BREAKS, NEAR_END, NEAR_TRACEBACK, SAMPLE, WAITS, failures

_COMMUNICATION = ("library_error", *BREAKS, *WAITS)
_REPORTS = ("failure", "exit", "exception", "interrupt", "cancelled", *_COMMUNICATION)
_THEN_TCP = ("no_active_port", "unknown_device", "unopened_device")  # MPI goes on over TCP, or says that it can't
BESIDE_NCCL = ("mpi", "ucx")
UNDER_NCCL = ("nccl", "libfabric")
_FAILS_AS = {"nccl": UNDER_NCCL, "libfabric": (*UNDER_NCCL, "mpi"), "ucx": ("ucx", "mpi")}


def not_worked_around(log: JobLog, events: list[Event]) -> list[Event]:
    """Libraries warn of a device or a transport that they can't use, and take another."""
    # Collectives that completed show that NCCL got past the line. One node needs no port.
    if any((event.number("seq") or 0) > 1 for event in log.of("timeout")) or log.on_one_node():
        events = [event for event in events if event.stack not in UNDER_NCCL]
    if log.of("timeout"):  # PyTorch's watchdog waited for NCCL, which has transports of its own
        events = [event for event in events if event.stack not in BESIDE_NCCL]
    events = _after_nccl_chose(log, events)
    if events and events[0].kind in ("unopened_device", "no_provider"):
        served = {event.host for event in log.of("devices")}
        events = [event for event in events if event.stack not in UNDER_NCCL or event.host not in served]
    if events and _leaves_tcp(events[0]) and _other_failures(log, events) and not log.of(*_COMMUNICATION):
        return []
    if events and events[0].kind == "no_mpi_transport" and _both_on_one_host(log.of("unreached")):
        return []
    return events


def _leaves_tcp(warning: Event) -> bool:
    return warning.kind in _THEN_TCP and warning.stack in BESIDE_NCCL


def _after_nccl_chose(log: JobLog, events: list[Event]) -> list[Event]:
    """NCCL tries its plugins in turn. If it then takes an RDMA network, what they said on the way is no cause."""
    chosen_at = {(e.file, e.host): e.line for e in log.of("network") if e.get("name") != "Socket"}
    return [
        event
        for event in events
        if event.stack not in UNDER_NCCL
        or max(event.line, event.last_line) >= chosen_at.get((event.file, event.host), 0)
    ]


def _both_on_one_host(ends: list[Event]) -> bool:
    """Open MPI names the host of each process. Lines that say the same are one event, with a later last line."""
    return len(ends) == 1 and ends[0].last_line > ends[0].line


def stopped_there(log: JobLog, warnings: list[Event]) -> bool:
    """The library that warned failed later, or the job's failure or the log's end comes soon after a warning."""
    if warnings[0].kind == "no_mpi_transport":  # Open MPI always aborts after it
        return True
    if (warnings[0].kind == "no_provider" or _leaves_tcp(warnings[0])) and printed_on(log, warnings):
        return False
    # UCX calls it an error even when it leaves a device out and goes on.
    signs = [sign for sign in _other_failures(log, warnings) if (sign.kind, sign.stack) != ("library_error", "ucx")]
    stack = warnings[0].stack
    if stack and any(sign.stack in _FAILS_AS.get(stack, (stack,)) for sign in signs):
        return True
    return any(
        any(sign.file == warning.file and sign.line - warning.last_line <= NEAR_TRACEBACK for sign in signs)
        or log.endings[warning.file].lines_after(warning.last_line) <= NEAR_END
        for warning in warnings[:SAMPLE]
    )


def ran_on(log: JobLog, errors: list[Event]) -> bool:
    """Nothing reports a failure, and a page of output follows. What failed may have been a helper of the job's."""
    return not log.of(*_REPORTS) and all(log.endings[e.file].output > e.last_line + A_PAGE for e in errors)


def printed_on(log: JobLog, warnings: list[Event]) -> bool:
    """Nothing reports a failure, and the program's own output follows the last error. It may have worked."""
    if log.of(*_REPORTS):
        return False
    ending = log.endings[warnings[0].file]
    own = (event for event in (*warnings, *ending.errors) if event.file == warnings[0].file)
    return ending.output > max(max(event.line, event.last_line) for event in own) + 1  # an error may take two lines


def _other_failures(log: JobLog, warnings: list[Event]) -> list[Event]:
    places = {(warning.file, warning.line) for warning in warnings}
    return [sign for sign in failures(log)[:SAMPLE] if (sign.file, sign.line) not in places]
