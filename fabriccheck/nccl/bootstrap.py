"""Which interface NCCL's TCP bootstrap listens on (misc/socket.cc, bootstrap.cc)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fabriccheck.facts.network import Link
from fabriccheck.nccl import releases
from fabriccheck.nccl.lists import parse_list
from fabriccheck.nccl.releases import Release
from fabriccheck.topology.addresses import Subnet, family, number, subnet_of

MOST_INTERFACES = 16


class Interface(NamedTuple):
    link: Link
    cidr: str

    @property
    def text(self) -> str:
        return self.cidr.partition("/")[0]

    @property
    def address(self) -> int:
        return number(self.text)

    @property
    def subnet(self) -> Subnet:
        return subnet_of(self.cidr)


def bootstrap_interface(links: Sequence[Link], env: Mapping[str, str], release: Release) -> Interface | None:
    """None where NCCL finds none, which is fatal."""
    usable = _usable(links, env, release)
    root = number(env.get("NCCL_COMM_ID", "").rpartition(":")[0].strip("[]"))
    if root:
        return next((interface for interface in usable if interface.subnet.holds(root)), None)
    if len(env.get("NCCL_SOCKET_IFNAME", "")) > 1:
        searches = [env["NCCL_SOCKET_IFNAME"]]
    elif release >= releases.BOOTSTRAP_NEEDS_CARRIER:
        searches = ["ib", "^docker,lo,virbr", "docker", "lo", "virbr"]
    else:
        searches = ["ib", "^docker,lo", "docker", "lo"]
    for search in searches:
        names = parse_list(search, release, MOST_INTERFACES)
        for interface in usable:
            if names.selects(interface.link.name):
                return interface
    return None


def _usable(links: Sequence[Link], env: Mapping[str, str], release: Release) -> list[Interface]:
    """In the order of getifaddrs: every IPv4 address, then every IPv6 one."""
    families = {"AF_INET": (4,), "AF_INET6": (6,)}.get(env.get("NCCL_SOCKET_FAMILY", ""), (4, 6))
    running = [link for link in links if link.running is not False or release < releases.BOOTSTRAP_NEEDS_CARRIER]
    found = [Interface(link, cidr) for link in running for cidr in link.addresses or () if cidr != "::1/128"]
    return [interface for version in families for interface in found if family(interface.address) == version]
