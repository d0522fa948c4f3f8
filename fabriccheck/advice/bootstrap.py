"""NCCL_SOCKET_IFNAME: an interface on which the ranks can meet."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from fabriccheck.advice.settings import Advice
from fabriccheck.fabric.bootstrap import why_unreachable
from fabriccheck.fabric.cluster import Cluster
from fabriccheck.fabric.member import Member
from fabriccheck.nccl import releases
from fabriccheck.nccl.bootstrap import Interface, bootstrap_interface
from fabriccheck.topology.addresses import family


def advise_bootstrap(advice: Advice, cluster: Cluster) -> None:
    """The job's own choice if it works on every node, else the default route's interface, else any that works."""
    options = {member: list(islice(_options(cluster, member), 3)) for member in advice.values if member.facts.links}
    options = {member: own for member, own in options.items() if own}
    if not options:
        return
    families = set.intersection(*({family(i.address) for _, i in own} for own in options.values()))
    options = {
        m: [o for o in own if family(o[1].address) == min(families, default=4)] or own for m, own in options.items()
    }
    as_asked = all(own[0][0] for own in options.values())
    chosen = {
        m: own[0][1] if as_asked else next((i for asked, i in own if not asked), own[0][1])
        for m, own in options.items()
    }
    why = "an interface that the other nodes can reach; NCCL's own pick can be a BMC link or a container bridge"
    advice.set("NCCL_SOCKET_IFNAME", {member: f"={i.link.name}" for member, i in chosen.items()}, why)
    astray = {
        member: "AF_INET6" if family(interface.address) == 6 else "AF_INET"
        for member, interface in chosen.items()
        if _pick(member, member.usual_env | advice.values[member]) != interface
    }
    advice.set("NCCL_SOCKET_FAMILY", astray, "the address family that every node has on that interface")


def _pick(member: Member, env: dict[str, str]) -> Interface | None:
    return bootstrap_interface(member.facts.links or (), env, releases.ALL[-1])


def _options(cluster: Cluster, member: Member) -> Iterator[tuple[bool, Interface]]:
    """Those that work, best first, each with whether the job asked for it."""
    asked = _pick(member, member.usual_env) if member.usual_env.get("NCCL_SOCKET_IFNAME") else None
    if asked and not why_unreachable(cluster, member, asked):
        yield True, asked
    default = member.routing.default_interface()
    rdma = {nic.data_link.name for nic in member.nics if nic.data_link}
    for name in sorted(member.links, key=lambda name: (name != default, name in rdma)):
        for version in ("AF_INET", "AF_INET6"):
            interface = bootstrap_interface([member.links[name]], {"NCCL_SOCKET_FAMILY": version}, releases.ALL[-1])
            if interface and not why_unreachable(cluster, member, interface):
                yield False, interface
