"""Why a node's facts fall short, in the probe's own words where it gave any."""

from __future__ import annotations

from collections.abc import Iterator

from fabriccheck.checks.base import Blind, Need
from fabriccheck.fabric.member import Member

LOOK_AGAIN = "Run again with --sudo. If that does not help, look at the node's kernel log."


def unread(member: Member, area: str, default: str, fix: str = LOOK_AGAIN) -> Blind:
    return Blind(member, dict(member.facts.unread).get(area, default), fix)


def missing_facts(member: Member) -> dict[Need, Blind]:
    facts = member.facts
    pci_known = facts.pci is not None and all(None not in (d.vendor, d.class_code) for d in facts.pci)
    gaps: dict[Need, tuple[bool, str]] = {
        "devices": (facts.devices is not None, "/sys/class/infiniband could not be read"),
        "pci": (pci_known, "the PCI tree could not be read whole"),
        "network": (member.routing_known, "addresses and routes could not be read"),
        "files": (facts.context.files is not None, "nccl.conf could not be looked for"),
    }
    return {need: unread(member, need, reason) for need, (known, reason) in gaps.items() if not known}


def unread_devices(member: Member) -> Iterator[Blind]:
    """Devices that hung, vanished or showed no ports. The others are judged as ever."""
    reasons = {area.removeprefix("device "): why for area, why in member.facts.unread if area.startswith("device ")}
    for device in member.facts.devices or ():
        if device.ports is None:
            reasons.setdefault(device.name, "its ports could not be read")
    for name, reason in reasons.items():
        yield Blind(member, f"{name}: {reason}", "Look for the device in the node's kernel log.")
