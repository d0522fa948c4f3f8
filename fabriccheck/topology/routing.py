"""The kernel's route lookup, as RoCE v2 makes it: bound to the source GID's address and interface."""

from __future__ import annotations

from collections.abc import Sequence

from fabriccheck.facts.network import Link, Route, Rule
from fabriccheck.topology.addresses import Subnet, family, number, prefix

MAIN_TABLE = 254


class Routing:
    def __init__(self, routes: Sequence[Route], rules: Sequence[Rule], links: Sequence[Link]) -> None:
        self._routes = routes
        self._rules = {
            version: [rule for rule in rules if rule.family == version] or [Rule(version, MAIN_TABLE)]
            for version in (4, 6)
        }
        vrfs = {link.name: link for link in links if link.vrf_table is not None}
        self._vrf_of = {link.name: vrfs[link.master] for link in links if link.master in vrfs}
        self._tables: dict[int, list[tuple[Subnet, Route]]] = {}
        for route in sorted(routes, key=lambda route: (prefix(route.to).host_bits, route.metric)):
            self._tables.setdefault(route.table, []).append((prefix(route.to), route))

    def lookup(self, to: int, source: int | None = None, dev: str | None = None) -> Route | None:
        """What `ip route get TO from SOURCE oif DEV` finds."""
        resume_at = 0
        for rule in self._rules[family(to)]:
            if rule.priority < resume_at or not self._matches(rule, to, source, dev) or rule.action == "nop":
                continue
            if rule.action == "goto":
                resume_at = rule.goto or 0
                continue
            if rule.action not in ("lookup", "l3mdev"):
                return None
            route = self._best(self.vrf_table(dev) if rule.action == "l3mdev" else rule.table, to, dev)
            if route is None or route.kind == "throw":
                continue
            if route.kind != "unicast":
                return None
            if rule.suppress_prefix_length is None or prefix(route.to).length > rule.suppress_prefix_length:
                return route
        return None

    def vrf_table(self, dev: str | None) -> int | None:
        return self._vrf_of[dev].vrf_table if dev in self._vrf_of else None

    def default_interface(self) -> str | None:
        """Where ordinary traffic leaves the node."""
        defaults = [route for to, route in self._tables.get(MAIN_TABLE, ()) if to.length == 0 and route.dev]
        return defaults[0].dev if defaults else None

    def gateways(self, dev: str, version: int) -> list[int]:
        routes = (route for route in self._routes if route.dev == dev and prefix(route.to).family == version)
        return [number(route.via) for route in routes if route.via]

    def routes_onward(self, source: int, dev: str) -> bool:
        """Whether traffic from this address can leave its subnet through its own interface."""
        for route in self._routes:
            to = prefix(route.to)
            if route.dev == dev and route.via and to.family == family(source):
                found = self.lookup(to.first | (1 << to.host_bits) - 1, source, dev)
                if found and found.via:
                    return True
        return False

    def _matches(self, rule: Rule, to: int, source: int | None, dev: str | None) -> bool:
        vrf = self._vrf_of.get(dev or "")
        held = (
            not rule.narrowed
            and (rule.source is None or prefix(rule.source).length == 0 or prefix(rule.source).holds(source or 0))
            and (rule.to is None or prefix(rule.to).holds(to))
            and rule.iif in (None, "lo")
            and rule.oif in (None, dev, vrf and vrf.name)
        )
        return held != rule.invert

    def _best(self, table: int | None, to: int, dev: str | None) -> Route | None:
        for subnet, route in self._tables.get(table or 0, ()):
            if subnet.holds(to) and (dev is None or route.dev == dev or route.kind != "unicast"):
                return route
        return None
