"""Whether peers can reach the interface that NCCL's bootstrap listens on."""

from __future__ import annotations

from fabriccheck.fabric.cluster import Cluster
from fabriccheck.fabric.member import Member
from fabriccheck.nccl.bootstrap import Interface
from fabriccheck.topology.addresses import family, is_link_local, is_loopback, number, prefix


def why_unreachable(cluster: Cluster, member: Member, interface: Interface) -> str | None:
    """The reason, completing "its address ..."; None where nothing speaks against it."""
    address, name = interface.address, interface.link.name
    if is_loopback(address):
        return "is the loopback"
    if is_link_local(address):
        return "is link-local"
    if interface.link.running is False:
        return "is on an interface with no carrier"
    peers = [(peer, _addresses(peer, member)) for peer, _ in cluster.peers(member) if peer.routing_known]
    fabric = name in {nic.target.netdev for nic in member.fabric if nic.target}  # those have net.duplicate-address
    if not fabric and any(address in theirs for _, theirs in peers):
        return "is also another node's own"
    if member.routing.gateways(name, family(address)) or any(_leads_to(*peer, interface) for peer in peers):
        return None
    local_bridge = interface.link.kind == "bridge" and all(link.master != name for link in member.links.values())
    return "is on a network that no other node has a route to" if peers or local_bridge else None


def _addresses(peer: Member, seen_from: Member) -> set[int]:
    facts = peer.nodes[-1 if peer is seen_from else 0].facts
    links = (facts and facts.links) or ()
    return {number(cidr.partition("/")[0]) for link in links for cidr in link.addresses or ()}


def _leads_to(peer: Member, addresses: set[int], interface: Interface) -> bool:
    """It is on the same subnet, or has a route there that is more than its default."""
    if any(map(interface.subnet.holds, addresses)):
        return True
    found = peer.routing.lookup(interface.address)
    return found is not None and found.via is not None and prefix(found.to).length > 0
