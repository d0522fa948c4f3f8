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
        self._applying: dict[tuple[int, int | None, str | None], list[tuple[Rule, bool]]] = {}
        self._found: dict[tuple[int, int | None, str | None], Route | None] = {}
        self._tables: dict[int, list[tuple[Subnet, Route]]] = {}
        for route in sorted(routes, key=lambda route: (prefix(route.to).host_bits, route.metric)):
            self._tables.setdefault(route.table, []).append((prefix(route.to), route))

    def lookup(self, to: int, source: int | None = None, dev: str | None = None) -> Route | None:
        """What `ip route get TO from SOURCE oif DEV` finds."""
        if (to, source, dev) not in self._found:
            self._found[to, source, dev] = self._walk(to, source, dev)
        return self._found[to, source, dev]

    def _walk(self, to: int, source: int | None, dev: str | None) -> Route | None:
        resume_at = 0
        for rule, from_here in self._rules_for(family(to), source, dev):
            held = from_here and (rule.to is None or prefix(rule.to).holds(to))
            if rule.priority < resume_at or held == rule.invert or rule.action == "nop":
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

    def _rules_for(self, version: int, source: int | None, dev: str | None) -> list[tuple[Rule, bool]]:
        """The rules that may apply to traffic from here, each with whether it holds for that origin."""
        if (version, source, dev) not in self._applying:
            rules = ((rule, self._holds_for(rule, source, dev)) for rule in self._rules[version])
            self._applying[version, source, dev] = [(rule, held) for rule, held in rules if held or rule.invert]
        return self._applying[version, source, dev]

    def _holds_for(self, rule: Rule, source: int | None, dev: str | None) -> bool:
        vrf = self._vrf_of.get(dev or "")
        return (
            (rule.source is None or prefix(rule.source).holds(source or 0) or rule.source.endswith("/0"))
            and not rule.narrowed
            and rule.iif in (None, "lo")
            and rule.oif in (None, dev, vrf and vrf.name)
        )

    def _best(self, table: int | None, to: int, dev: str | None) -> Route | None:
        for subnet, route in self._tables.get(table or 0, ()):
            if subnet.holds(to) and (dev is None or route.dev == dev or route.kind != "unicast"):
                return route
        return None
