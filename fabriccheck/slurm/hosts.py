"""The hosts of the current allocation, or of a partition."""

from __future__ import annotations

import os
import socket

from fabriccheck.collect.hosts import Host
from fabriccheck.collect.inventory.ranges import hosts_from_words
from fabriccheck.collect.srun import job_components
from fabriccheck.errors import InputError
from fabriccheck.slurm.control import ask
from fabriccheck.text import listed

SECONDS = 30


def allocation_hosts() -> list[Host]:
    if components := job_components():
        return [Host(name) for name in components]
    job = os.environ["SLURM_JOB_ID"]
    nodes = os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST")
    nodes = nodes or ask("squeue", "--noheader", f"--jobs={job}", "--format=%N", seconds=SECONDS)
    if not nodes.strip():
        raise InputError(f"Slurm's job {job} has no nodes. Wait until it runs, or unset SLURM_JOB_ID.")
    return hosts_from_words([nodes.strip()])


def partition_hosts(name: str) -> list[Host]:
    rows = ask("sinfo", "--noheader", "--Node", f"--partition={name}", "--format=%N %o", seconds=SECONDS)
    addresses = {words[0]: words[-1] for words in map(str.split, rows.splitlines()) if words}
    if not addresses:
        known = ask("sinfo", "--noheader", "--all", "--format=%R", seconds=SECONDS).split()
        raise InputError(f"--partition {name}: Slurm has no nodes in it. It has: {listed(known) or 'no partition'}.")
    # known_hosts and ssh's config go by name, so NodeAddr serves only at sites whose node names don't resolve.
    sample = next((node for node, address in addresses.items() if address != node), None)
    by_name = sample is None or _resolves(sample)
    return [Host(node, None if by_name or address == node else address) for node, address in addresses.items()]


def _resolves(name: str) -> bool:
    try:
        return bool(socket.getaddrinfo(name, None))
    except (OSError, UnicodeError):
        return False
