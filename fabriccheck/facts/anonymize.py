"""A snapshot fit for a bug report: nothing in it says whose cluster it is, and it gives the same findings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeVar

from msgspec.structs import replace

from fabriccheck.facts.active import Attempt, PeerPort, PortResults, Untested
from fabriccheck.facts.job import Job
from fabriccheck.facts.machine import Context
from fabriccheck.facts.network import Link, Route, Rule
from fabriccheck.facts.node import Facts, Node
from fabriccheck.facts.pseudonyms import Pseudonyms
from fabriccheck.facts.rdma import Device, Port, Verbs
from fabriccheck.facts.snapshot import Snapshot

NOTE = "Anonymized: names and addresses are stand-ins."
# It quotes jump hosts, key files and login banners, of which a snapshot knows nothing that would help to find them.
NO_DETAIL = "the details were removed, as they may name the site"

T = TypeVar("T")


def anonymized(snapshot: Snapshot) -> Snapshot:
    names = Pseudonyms(_node_names(snapshot), _group_names(snapshot), set(_subnets(snapshot.nodes)))
    for node in snapshot.nodes:  # before any text is searched for them
        if node.facts:
            names.host(node.facts.hostname or node.name, node.name)
            names.learn_home(node.facts.context.home or "")
    records = _Records(names)
    note = names.text((snapshot.note or "").replace(NOTE, "").strip())
    return replace(
        snapshot,
        nodes=[records.node(node) for node in snapshot.nodes],
        jobs={names.groups.get(group, group): records.job(job) for group, job in snapshot.jobs.items()},
        note=f"{note} {NOTE}".lstrip(),
    )


def _node_names(snapshot: Snapshot) -> Iterator[str]:
    yield from (node.name for node in snapshot.nodes)
    for job in snapshot.jobs.values():
        for hosts in [*(waiver.hosts for waiver in job.waivers), *(expected.hosts for expected in job.expect)]:
            yield from hosts


def _group_names(snapshot: Snapshot) -> set[str]:
    return {*snapshot.jobs, *(group for node in snapshot.nodes for group in node.groups)}


def _subnets(nodes: Sequence[Node]) -> Iterator[str]:
    for facts in (node.facts for node in nodes if node.facts):
        yield from (cidr for link in facts.links or () for cidr in link.addresses or () if cidr[:5] != "fe80:")
        yield from (route.to for route in facts.routes or ())
        yield from (subnet for rule in facts.rules or () for subnet in (rule.source, rule.to) if subnet)


def _each(change: Callable[[T], T], items: tuple[T, ...] | None) -> tuple[T, ...] | None:
    return items and tuple(map(change, items))


class _Records:
    """Field by field, since a firmware version can look like an address. Like nodes go on sharing their objects."""

    def __init__(self, names: Pseudonyms) -> None:
        self._names = names
        self._name = cache(names.interface)
        self._subnet = cache(names.subnet)
        self._shared_context = cache(self._context)
        self._shared_verbs = cache(self._verbs)
        self._shared_route = cache(self._route)

    def job(self, job: Job) -> Job:
        names = self._names
        return replace(
            job,
            env={name: names.variable(name, value) for name, value in job.env.items()},
            expect=tuple(
                replace(expected, hosts=self._hosts(expected.hosts), fabric=_each(self._name, expected.fabric))
                for expected in job.expect
            ),
            waivers=tuple(
                replace(waiver, hosts=self._hosts(waiver.hosts), reason=names.other("reason", waiver.reason))
                for waiver in job.waivers
            ),
        )

    def node(self, node: Node) -> Node:
        earlier, active = node.earlier, node.active
        return replace(
            node,
            name=self._names.nodes[node.name],
            detail=node.detail and NO_DETAIL,
            fix=None,
            groups=tuple(self._names.groups.get(group, group) for group in node.groups),
            facts=node.facts and self._facts(node.facts, node.name),
            earlier=earlier and replace(earlier, ports={self._name(id): seen for id, seen in earlier.ports.items()}),
            active=active and replace(active, ports=tuple(map(self._port_results, active.ports))),
        )

    def _hosts(self, hosts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self._names.nodes[host] for host in hosts)

    def _facts(self, facts: Facts, node: str) -> Facts:
        names = self._names
        return replace(
            facts,
            hostname=facts.hostname and names.host(facts.hostname, node),
            boot_id=facts.boot_id and names.uuid(facts.boot_id),
            context=self._shared_context(facts.context),
            devices=_each(self._device, facts.devices),
            verbs=facts.verbs and self._shared_verbs(facts.verbs),
            links=_each(self._link, facts.links),
            routes=_each(self._shared_route, facts.routes),
            rules=_each(self._rule, facts.rules),
            unread=tuple((self._name(area), names.text(reason)) for area, reason in facts.unread),
        )

    def _context(self, context: Context) -> Context:
        names = self._names
        return replace(
            context,
            home=context.home and names.text(context.home),
            env=tuple((name, names.variable(name, value)) for name, value in context.env),
            files=_each(lambda file: (names.text(file[0]), file[1] and names.file(file[1])), context.files),
            plugins=_each(names.text, context.plugins),
        )

    def _verbs(self, verbs: Verbs) -> Verbs:
        messages = tuple(map(self._names.text, verbs.messages))
        return replace(verbs, opened=_each(self._name, verbs.opened), messages=messages)

    def _device(self, device: Device) -> Device:
        return replace(
            device,
            name=self._name(device.name),
            guid=device.guid and self._names.hardware(device.guid),
            system_guid=device.system_guid and self._names.hardware(device.system_guid),
            ports=_each(self._port, device.ports),
        )

    def _port(self, port: Port) -> Port:
        by_guid = port.link_layer == "InfiniBand"
        address = self._names.scrambler.with_new_guid if by_guid else self._subnet
        gids = _each(
            lambda gid: replace(gid, address=address(gid.address), netdev=gid.netdev and self._name(gid.netdev)),
            port.gids,
        )
        return replace(port, netdev=port.netdev and self._name(port.netdev), gids=gids)

    def _link(self, link: Link) -> Link:
        return replace(
            link,
            name=self._name(link.name),
            mac=link.mac and self._names.hardware(link.mac),
            master=link.master and self._name(link.master),
            parent=link.parent and self._name(link.parent),
            addresses=_each(self._subnet, link.addresses),
        )

    def _route(self, route: Route) -> Route:
        via = route.via and self._subnet(route.via)
        return replace(route, to=self._subnet(route.to), dev=route.dev and self._name(route.dev), via=via)

    def _rule(self, rule: Rule) -> Rule:
        return replace(
            rule,
            source=rule.source and self._subnet(rule.source),
            to=rule.to and self._subnet(rule.to),
            iif=rule.iif and self._name(rule.iif),
            oif=rule.oif and self._name(rule.oif),
        )

    def _port_results(self, results: PortResults) -> PortResults:
        return replace(
            results,
            port=self._name(results.port),
            attempts=tuple(map(self._attempt, results.attempts)),
            untested=results.untested and self._untested(results.untested),
            rate=results.rate and replace(results.rate, partner=self._peer(results.rate.partner)),
            unrated=results.unrated and self._untested(results.unrated),
        )

    def _attempt(self, attempt: Attempt) -> Attempt:
        if not (failure := attempt.failure):
            return attempt
        partner, wired_to = self._peer(failure.partner), failure.wired_to and self._peer(failure.wired_to)
        failure = replace(failure, detail=self._names.text(failure.detail), partner=partner, wired_to=wired_to)
        return replace(attempt, failure=failure)

    def _untested(self, untested: Untested) -> Untested:
        return replace(untested, detail=untested.detail and self._names.text(untested.detail))

    def _peer(self, other: PeerPort) -> PeerPort:
        return replace(other, peer=self._names.host(other.peer), port=self._name(other.port))
