"""What the terminal and the HTML page both say of a port."""

from __future__ import annotations

from fabriccheck.audit.result import JobView
from fabriccheck.fabric.member import Nic
from fabriccheck.facts.rdma import Gid
from fabriccheck.nccl.releases import Release, label
from fabriccheck.topology.addresses import is_routable, number

ROLES = {"fabric": "fabric", "side": "storage or front end", "management": "NVSwitch management", "unused": "unused"}


def picked_by(job: JobView, nic: Nic) -> dict[int, str]:
    """GID index -> the releases that pick it; "" where all of those judged do."""
    every = [release for scene in job.scenes for release in scene.releases]
    picks: dict[int, list[Release]] = {}
    for scene in job.scenes:
        pick = scene.plans[nic.member].picks.get(nic) if nic.member.in_job else None
        if pick and not pick.fatal and nic.kind == "RoCE":
            picks.setdefault(pick.index, []).extend(scene.releases)
    return {index: label(some, every) for index, some in picks.items()}


def is_good_pick(gid: Gid | None) -> bool:
    return gid is not None and is_routable(number(gid.address)) and gid.version != 1
