"""What the user said about the job and the site. It is saved with the facts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import date

import msgspec

from fabriccheck.facts.record import Record

TOP_LEVEL = ""  # the group of hosts that an inventory lists outside `groups`


class Expectation(Record, frozen=True):
    """The site's word on what inference can't know."""

    hosts: tuple[str, ...] = ()  # empty: every node of the job
    fabric: tuple[str, ...] | None = None  # globs of device names, name:port, interfaces or PCI addresses
    ports: int | None = None
    gpus: int | None = None
    gbps: float | None = None
    firmware: tuple[str, ...] | None = None  # globs of approved versions


class Waiver(Record, frozen=True):
    check: str  # a glob of check ids
    reason: str
    expires: date  # the last day on which it holds
    hosts: tuple[str, ...] = ()  # empty: every node of the job


class Job(Record, frozen=True):
    """An inventory group, with all that it inherits."""

    nccl_version: str | None = None
    env: dict[str, str] = msgspec.field(default_factory=dict)
    expect: tuple[Expectation, ...] = ()  # a later one overrides an earlier one, key by key
    waivers: tuple[Waiver, ...] = ()


def overridden_jobs(
    jobs: Mapping[str, Job], memberships: Iterable[tuple[str, ...]], nccl_version: str | None, env: Mapping[str, str]
) -> dict[str, Job]:
    """A job for each group that some node is in, with the caller's word over the inventory's."""
    own = {group: jobs.get(group, Job()) for groups in dict.fromkeys(memberships) for group in groups or (TOP_LEVEL,)}
    return {
        group: msgspec.structs.replace(job, env={**job.env, **env}, nccl_version=nccl_version or job.nccl_version)
        for group, job in own.items()
    }
