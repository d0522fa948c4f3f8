"""One node: a line of a snapshot."""

from __future__ import annotations

from fabriccheck.facts.active import ActiveResults
from fabriccheck.facts.machine import Context, PciDevice, System
from fabriccheck.facts.network import Link, Route, Rule
from fabriccheck.facts.rdma import Device, Verbs
from fabriccheck.facts.record import Record

OK = "ok"


class Facts(Record, frozen=True):
    """The probe's reply."""

    hostname: str | None = None
    boot_id: str | None = None
    uptime: float | None = None  # seconds
    system: System = System()
    context: Context = Context()
    pci: tuple[PciDevice, ...] | None = None  # by address
    devices: tuple[Device, ...] | None = None  # by name
    verbs: Verbs | None = None
    links: tuple[Link, ...] | None = None  # by index
    routes: tuple[Route, ...] | None = None
    rules: tuple[Rule, ...] | None = None
    # (area, reason) for what could not be read.
    # Areas: system, pci, acs, vpd, devices, device NAME, counters, network, qos, verbs, files.
    unread: tuple[tuple[str, str], ...] = ()


class EarlierCounters(Record, frozen=True):
    """An earlier reading from the same boot, by which growth is judged."""

    uptime: float
    ports: dict[str, dict[str, int]]  # "mlx5_0:1" -> counters, carrier_changes among them


class Node(Record, frozen=True):
    name: str
    status: str = OK  # else why there are no facts, or only some: unreachable, read-hung, ...
    detail: str | None = None
    fix: str | None = None
    groups: tuple[str, ...] = ()  # the inventory groups that list it; "" is the inventory's top level
    facts: Facts | None = None
    earlier: EarlierCounters | None = None
    active: ActiveResults | None = None
