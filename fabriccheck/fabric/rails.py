"""Rails: each fabric port's place in GPU order, and the address that it should use there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fabriccheck.fabric.member import Endpoint, Member, Nic
from fabriccheck.fabric.roles import gpus_by_switch, switch_above
from fabriccheck.nccl import releases
from fabriccheck.nccl.gid import pick_gid
from fabriccheck.topology.addresses import Subnet, prefix
from fabriccheck.topology.pci import bus_order


def assign_slots(likes: Sequence[Member]) -> None:
    """NCCL joins channel c to channel c, so a rail is a position. A node that lacks a part borrows its likes'."""
    fullest = max(likes, key=lambda member: (len(member.fabric), len(member.gpus), member.weight))
    whole = {nic.position: slot for slot, nic in enumerate(_in_gpu_order(fullest))}
    for member in likes:
        borrows = all(nic.position in whole for nic in member.fabric) and member.fabric
        lacks = len(member.fabric) < len(whole) or len(member.gpus) < len(fullest.gpus)
        for slot, nic in enumerate(_in_gpu_order(member)):
            nic.slot = whole[nic.position] if lacks and borrows else slot


def _in_gpu_order(member: Member) -> list[Nic]:
    gpus = gpus_by_switch(member)
    gpus.pop(None, None)
    order = {device.name: place for place, device in enumerate(member.open_devices)}
    nics = sorted(member.fabric, key=lambda n: (bus_order(n.device.pci or ""), order.get(n.device.name, 0)))
    served = {switch_above(nic) for nic in nics}
    if not served & set(gpus):
        return nics
    # A port far from every GPU serves one that has none near.
    unserved = [index for index, _ in enumerate(member.gpus) if not any(index in gpus.get(s, ()) for s in served)]
    homes = {}
    for nic in nics:
        near = gpus.get(switch_above(nic))
        homes[nic] = near[0] if near else unserved.pop(0) if unserved else len(member.gpus)
    return sorted(nics, key=homes.__getitem__)


def assign_targets(members: Sequence[Member]) -> None:
    """Among a port's addresses, the fabric's is routed, is on a subnet with its peers, and is of their family."""
    nics = [nic for member in members for nic in member.fabric if nic.endpoints]
    families: Counter[int] = Counter()
    holders: Counter[Subnet | None] = Counter()
    for member in members:
        for subnet in {endpoint.subnet for nic in member.fabric for endpoint in nic.endpoints}:
            holders[subnet] += member.weight
    for nic in nics:
        for version in {endpoint.family for endpoint in nic.endpoints}:
            families[version] += nic.member.weight

    def merit(nic: Nic, endpoint: Endpoint) -> tuple[int, ...]:
        member, subnet = nic.member, endpoint.subnet
        peers = holders[subnet] if subnet else 0
        shared = peers > 1 or bool(subnet and subnet.point_to_point)
        routed = member.has_router(endpoint) and member.routing.routes_onward(endpoint.address, endpoint.netdev or "")
        in_use = pick_gid(nic.port, member.usual_env, releases.ALL[-1]).gid
        listed = list(member.subnets)
        return (
            families[endpoint.family],
            shared and routed,
            shared,
            routed,
            peers,
            in_use is not None and in_use.address == endpoint.gid.address,
            -listed.index(endpoint.gid.address) if subnet else -len(listed),
            endpoint.gid.version or 2,
        )

    for nic in nics:
        if len({endpoint.address for endpoint in nic.endpoints}) == 1:
            nic.target = max(nic.endpoints, key=lambda endpoint: endpoint.gid.version or 2)
        else:
            nic.target = max(nic.endpoints, key=lambda endpoint: merit(nic, endpoint))


def rail_of(nic: Nic) -> Subnet | None:
    """The subnet that names its rail. With a /31 per NIC, that is the range which the NIC alone has a route to."""
    target = nic.target
    if target is None or target.subnet is None:
        return None
    if not target.subnet.point_to_point:
        return target.subnet
    routes = nic.member.facts.routes or ()
    ranges = [prefix(route.to) for route in routes if route.via and route.dev == target.netdev]
    own = [subnet for subnet in ranges if subnet.length and subnet.holds(target.address)]
    return min(own, key=lambda subnet: subnet.host_bits, default=None)
