"""Ten thousand nodes are a few shapes: find the nodes that differ only in who they are, to judge them once.

Twins have the same hardware, states, GID layout, subnets, routes and files. They differ in host addresses,
hardware addresses and counters, so whatever looks at those must look at every twin.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import chain

from msgspec.structs import replace

from fabriccheck.facts.machine import Context, PciDevice
from fabriccheck.facts.node import Facts
from fabriccheck.facts.vendors import is_gpu
from fabriccheck.topology.addresses import Subnet, family, number, prefix, subnet_of

LINK_LOCAL = "fe80:"


def twin_keys(nodes: Sequence[Facts], address_range: str = "") -> list[int]:
    """A number for each node, which twins share. `address_range` is the job's NCCL_IB_ADDR_RANGE."""
    subnets = [_subnets(facts) for facts in nodes]
    holders = Counter(chain.from_iterable(set(own.values()) for own in subnets))
    numbering = _Numbering()
    return [
        numbering.of((numbering.of_pci(facts.pci), _shape(facts, own, holders, address_range)))
        for facts, own in zip(nodes, subnets, strict=True)
    ]


class _Numbering:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._by_identity: dict[int, int] = {}

    def of(self, shape: Hashable) -> int:
        return self._numbers.setdefault(shape, len(self._numbers))

    def of_pci(self, devices: tuple[PciDevice, ...] | None) -> int:
        """An idle GPU slows its link, which makes the node no different."""
        if id(devices) not in self._by_identity:
            idling = {end for gpu in devices or () if is_gpu(gpu) for end in (gpu.address, gpu.parent)}
            steady = devices and tuple(replace(d, speed=None) if d.address in idling else d for d in devices)
            self._by_identity[id(devices)] = self.of(steady)
        return self._by_identity[id(devices)]


def _subnets(facts: Facts) -> dict[str, Subnet]:
    return {
        cidr: subnet_of(cidr)
        for link in facts.links or ()
        for cidr in link.addresses or ()
        if not cidr.startswith(LINK_LOCAL)
    }


def _shape(facts: Facts, own: dict[str, Subnet], holders: Counter[Subnet], address_range: str) -> Hashable:
    alias = _aliases(facts, own, holders, address_range).get
    links = facts.links and [
        replace(
            link,
            mac=None,
            index=None,
            carrier_changes=None,
            addresses=link.addresses and tuple([alias(cidr, LINK_LOCAL) for cidr in link.addresses]),
        )
        for link in facts.links
    ]
    routes = facts.routes and [(alias(r.to, r.to), r.table, r.dev, not r.via, r.metric, r.kind) for r in facts.routes]
    rules = facts.rules and [replace(rule, source=alias(rule.source, rule.source)) for rule in facts.rules]
    devices: list[Hashable] = []
    for device in facts.devices or ():
        devices.append(replace(device, guid=None, system_guid=None, ports=device.ports and ()))
        for port in device.ports or ():
            devices.append(replace(port, lid=None, sm_lid=None, counters=port.counters is None, gids=port.gids and ()))
            devices += [
                (gid.index, gid.version, gid.netdev, alias(gid.address) or _gid_kind(gid.address, gid.netdev))
                for gid in port.gids or ()
            ]
    parts = [None if part is None else tuple(part) for part in (links, routes, rules, facts.devices and devices)]
    return facts.system, facts.context, facts.verbs, facts.unread, tuple(parts)


def _aliases(
    facts: Facts, own: dict[str, Subnet], holders: Counter[Subnet], address_range: str
) -> dict[str | None, Hashable]:
    """Stand-ins for the ways in which the node's addresses are written.

    A subnet that no other node is on, such as a /31 per NIC, counts only for its size and the routes that cover it.
    """
    private = {subnet: place for place, subnet in enumerate(own.values()) if holders[subnet] == 1}
    aliases: dict[str | None, Hashable] = {}
    covers = _ranges(facts.context, address_range)
    if private:
        routed = {text: prefix(text) for text in {route.to for route in facts.routes or ()}}
        aliases = {text: ("subnet", private[to]) for text, to in routed.items() if to in private}
        covers += tuple(sorted(to for to in routed.values() if to.length and to not in private))
    for place, (cidr, subnet) in enumerate(own.items()):
        address = cidr.partition("/")[0]
        held = tuple([cover.holds(number(address)) for cover in covers]) if covers else ()
        kind = (private[subnet], subnet.host_bits, _kind(subnet.first)) if subnet in private else subnet
        whole = f"{address}/128" if ":" in address else f"{address}/32"
        aliases[cidr] = aliases[address] = aliases[whole] = (place, kind, held)
    return aliases


@lru_cache(maxsize=64)
def _ranges(context: Context, address_range: str) -> tuple[Subnet, ...]:
    """Every NCCL_IB_ADDR_RANGE that might apply: it can part two hosts of one subnet."""
    lines = [line.partition("=") for _, text in context.files or () for line in (text or "").splitlines()]
    values = [value for name, *_, value in (*lines, *context.env) if name == "NCCL_IB_ADDR_RANGE"]
    return tuple(subnet_of(value) for value in (address_range, *values) if value)


def _kind(address: int) -> int:
    """The leading bits, which tell the family and whether it is link-local."""
    return address >> 16 if address >> 16 == 0xFFFF_A9FE else family(address)


def _gid_kind(address: str, netdev: str | None) -> Hashable:
    if address.startswith("fe80::"):
        return LINK_LOCAL
    return address if netdev or ":" not in address else number(address) >> 64  # InfiniBand: the subnet prefix
