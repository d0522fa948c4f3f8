"""Interfaces, routes, rules and QoS, from netlink and /proc/sys/net."""

from __future__ import annotations

from fabriccheck.facts.record import Record


class Qos(Record, frozen=True):
    trust: str | None = None  # "dscp" or "pcp"
    pfc: tuple[int, ...] | None = None  # priorities with PFC on
    dscp: tuple[tuple[int, int], ...] | None = None  # (DSCP, priority), listed entries only, sorted
    ecn: tuple[int, ...] | None = None  # priorities with congestion control on
    cnp_dscp: int | None = None
    cnp_priority: int | None = None


class Link(Record, frozen=True):
    name: str
    index: int | None = None
    kind: str | None = None  # bond, vlan, bridge, veth, macvlan, vrf, ...; None for a plain NIC
    mac: str | None = None
    mtu: int | None = None
    up: bool | None = None  # IFF_UP
    running: bool | None = None  # IFF_RUNNING
    master: str | None = None
    parent: str | None = None  # the interface below a VLAN or macvlan
    vrf_table: int | None = None  # of a VRF device
    addresses: tuple[str, ...] | None = None  # with prefix length, in the kernel's order, IPv4 first
    carrier_changes: int | None = None
    # Effective values, "all" included; read for the interfaces of RDMA ports only, as is QoS.
    arp_ignore: int | None = None
    arp_announce: int | None = None
    arp_filter: int | None = None
    rp_filter: int | None = None
    qos: Qos | None = None  # a bond or VLAN has that of the NIC below it


class Route(Record, frozen=True):
    """One next hop. The local table, multicast and fe80::/64 are left out."""

    to: str  # with prefix length; 0.0.0.0/0 and ::/0 are the defaults
    table: int = 254
    dev: str | None = None
    via: str | None = None
    metric: int = 0
    kind: str = "unicast"  # or unreachable, blackhole, prohibit, throw


class Rule(Record, frozen=True):
    """A routing rule. Rules come in order of priority, without the local table's."""

    family: int = 4
    table: int | None = None  # None for l3mdev and for actions other than a lookup
    source: str | None = None  # with prefix length
    to: str | None = None
    iif: str | None = None
    oif: str | None = None
    action: str = "lookup"  # or l3mdev, goto, nop, unreachable, blackhole, prohibit
    priority: int = 0
    goto: int | None = None
    invert: bool = False
    suppress_prefix_length: int | None = None
    narrowed: bool = False  # it also selects by a mark, ToS, protocol or port, which RDMA's lookup lacks
