"""slurmd's locked-memory limit, and processes that outlived their job with an RDMA device open.

psutil takes as long to import as Python to start, so it is loaded only once there is a process to ask about.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from fabriccheck.probe.kernel import known, names, numbered, text
from fabriccheck.slurm.options import slurm_job, slurm_node

TYPE_CHECKING = False
if TYPE_CHECKING:
    from psutil import Process

    from fabriccheck.probe.kernel import Record

DEVICES = "/dev/infiniband/"
FIRST_USER = 1000


def read_processes() -> Record:
    pids = numbered("/proc")
    holders = {pid: devices for pid in pids if (devices := _open_devices(pid))}
    # A hook inherits slurmd's limit, so the probe has read it already.
    slurmd = None if slurm_node() else next((pid for pid in pids if text(f"/proc/{pid}/comm") == "slurmd"), None)
    return known(slurmd_memlock=slurmd and _memlock(slurmd), leftovers=list(_leftovers(holders)) if holders else [])


def _open_devices(pid: int) -> list[str]:
    """psutil's open_files leaves devices out."""
    folder, found = f"/proc/{pid}/fd/", set()
    for descriptor in names(folder):
        try:
            path = os.readlink(folder + descriptor)
        except OSError:
            continue
        if path.startswith(DEVICES + "uverbs"):
            found.add(path.removeprefix(DEVICES))
    return sorted(found)


def _memlock(pid: int) -> int | None:
    import psutil

    try:
        return psutil.Process(pid).rlimit(psutil.RLIMIT_MEMLOCK)[0]
    except psutil.Error:
        return None


def _leftovers(holders: dict[int, list[str]]) -> Iterator[Record]:
    import psutil

    steps = [process for process in psutil.process_iter(["name"]) if process.info["name"] == "slurmstepd"]
    running = {slurm_job(), *map(_job_of_step, steps)}
    for pid, devices in holders.items():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            job = process.environ().get("SLURM_JOB_ID")
            # Storage clients and monitors hold devices too, but belong to no job and no ordinary user.
            ended = job not in running if job else process.uids().real >= FIRST_USER
            if ended and not set(process.parents()).intersection(steps):
                of_job = f", job {job!s:.20}" if job else ""
                about = f"{process.name()[:32]} (pid {pid}, user {process.username()}{of_job})"
                yield {"pid": pid, "about": about, "devices": devices}


def _job_of_step(step: Process) -> str | None:
    """slurmstepd calls itself `slurmstepd: [4711.batch]`."""
    import psutil

    try:
        return " ".join(step.cmdline()).partition("[")[2].partition(".")[0]
    except psutil.Error:
        return None
