"""A fleet whose probes answer from a model of the wires, so that plans can be tried on thousands of nodes."""

import json
from collections import Counter

from msgspec.structs import replace

from fabriccheck.active.tester import run_active
from fabriccheck.audit.auditor import audit
from fabriccheck.collect.failures import failure
from fabriccheck.facts.network import Route
from fabriccheck.topology.addresses import is_link_local, number
from tests.support import machines
from tests.support.clusters import WITHOUT_VERBS, snapshot_of


def roce(count, rails=2, nccl="2.27.5", env=None):
    return with_ports(snapshot_of(machines.cluster(count, rails=rails), nccl, env))


def infiniband(count, rails=2, env=None):
    """Copies of one server, which is much quicker than describing each."""
    snapshot = snapshot_of(machines.cluster(1, rails=rails, infiniband=True), env=env)
    (first,) = snapshot.nodes

    def copy(n):
        own = (f"198.18.{n >> 8}.{n & 255}/15",)
        links = tuple(replace(link, addresses=own) if link.name == "eno1" else link for link in first.facts.links)
        facts = replace(first.facts, links=links, routes=(Route("198.18.0.0/15", dev="eno1"),))
        return replace(first, name=f"gpu{n:04d}", facts=facts)

    return with_ports(replace(snapshot, nodes=[copy(n) for n in range(1, count + 1)]))


def with_ports(snapshot):
    """Fill in what only libibverbs and a subnet manager know."""
    lids = iter(range(1, 1 << 16))

    def port(old):
        return replace(old, lid=next(lids), active_mtu=4096) if old.link_layer == "InfiniBand" else old

    return with_devices(snapshot, lambda devices: [replace(d, ports=tuple(map(port, d.ports))) for d in devices])


def with_devices(snapshot, change):
    nodes = [replace(n, facts=replace(n.facts, devices=tuple(change(n.facts.devices)))) for n in snapshot.nodes]
    return replace(snapshot, nodes=nodes)


class Fabric:
    """Ports are named (node, "mlx5_0:1"). A node's nth port is on switch n, and the switches route to each other."""

    def __init__(self, snapshot, capacity=1 << 20):
        self.snapshot, self.capacity, self.interrupted = snapshot, capacity, False
        self.ports, self.switch = {}, {}
        for node in snapshot.nodes:
            own = [(f"{device.name}:{port.number}", port) for device in node.facts.devices for port in device.ports]
            for place, (name, port) in enumerate(own):
                self.ports[node.name, name], self.switch[node.name, name] = port, place
        self._home = dict(self.switch)
        self.routed = True
        self.leaf = {}  # node -> the layer-2 domain of all its ports
        self.dead, self.corrupting, self.busy, self.unopenable = set(), set(), set(), set()
        self.cut = lambda one, other: False
        self.mtu, self.gbps, self.tools = {}, {}, {}
        self.before_call = lambda operation: None
        self.down = set()  # nodes that no longer answer
        self.open = {}  # node -> its ends, oldest node first
        self.rounds, self.most_ends = 0, 0
        self.tested, self.specs = [], []

    def report(self, **how):
        self.result = run_active(self, self.snapshot, **how)
        assert not any(self.open.values()), "an end was left running"
        return audit(self.result, WITHOUT_VERBS)

    def close(self, names=None):
        for name in list(self.open if names is None else names):
            self.open.pop(name, None)

    def call(self, operation, arguments, timeout):
        self.before_call(operation)
        self.rounds += operation == "traffic.finish"
        replies = {}
        for node, request in arguments.items():
            if node in self.down:
                self.close([node])
                replies[node] = failure("timeout", "no answer")
                continue
            if node not in self.open and len(self.open) >= self.capacity:
                del self.open[next(iter(self.open))]
            ends = self.open.setdefault(node, {})
            replies[node] = getattr(self, "_" + operation.removeprefix("traffic."))(node, ends, request)
        return replies

    def _tools(self, node, ends, request):
        return {"tools": self.tools.get(node, ["pyverbs", "perftest"])}

    def _load(self, node, ends, request):
        return {port: 1e9 * ((node, port) in self.busy) for port in request["ports"]}

    def _finish(self, node, ends, request):
        ends.clear()
        return {}

    def _step(self, node, ends, request):
        for name in request["stop"]:
            ends.pop(name, None)
        said = {}
        for name, spec in request["start"].items():
            assert spec["tool"] in self._tools(node, ends, {})["tools"]
            ends[name] = spec = spec | {"node": node}
            trouble = {"outcome": "trouble", "detail": f"Failed to open device {spec['device']}"}
            said[name] = [trouble if _port(spec) in self.unopenable else json.dumps(spec)]
            self.specs.append(spec)
        self.most_ends = max(self.most_ends, len(ends))
        for name, (message,) in request["mail"].items():
            said[name] = [self._transfer(ends.pop(name), json.loads(message))]
        return said

    def _address(self, spec):
        return next((number(g.address) for g in self.ports[_port(spec)].gids if g.index == spec["gid_index"]), 0)

    def _transfer(self, here, there):
        one, other = _port(here), _port(there)
        self.tested.append((one, other, here))
        assert here["mtu"] == there["mtu"]
        if self.ports[one].link_layer == "InfiniBand":
            assert (here["peer_lid"], here["peer_gid"]) == (self.ports[other].lid, None)
            local = False
        else:
            assert number(here["peer_gid"]) == self._address(there)
            if not self._address(here) or not self._address(there):
                return {"outcome": "refused", "detail": "ibv_modify_qp: No data available"}
            local = is_link_local(self._address(here)) or is_link_local(self._address(there))
        lost = {"outcome": "silent", "detail": "completion error 12"}
        if not self._connected(one, other, local) or self.dead & {one, other} or self.cut(one, other):
            return lost
        if min(here["size"], here["mtu"]) > min(self.mtu.get(one, 4096), self.mtu.get(other, 4096)):
            return lost if here["tool"] == "perftest" else lost | {"outcome": "large"}
        if one in self.corrupting:
            return {"outcome": "corrupt", "detail": "the data that arrived is not what was sent"}
        return {"outcome": "ok", "gbps": min(self.gbps.get(one, 390), self.gbps.get(other, 390))}

    def _connected(self, one, other, link_local):
        same_switch = self.switch[one] == self.switch[other]
        if link_local:
            return same_switch and self.leaf.get(one[0]) == self.leaf.get(other[0])
        if self.ports[one].link_layer == "InfiniBand":
            return same_switch or self.routed
        at_home = all(self.switch[port] == self._home[port] for port in (one, other))
        return at_home and (same_switch or self.routed) if self._home[one] != self._home[other] else same_switch

    def swap(self, node, one="mlx5_0:1", other="mlx5_1:1"):
        self.switch[node, one], self.switch[node, other] = self.switch[node, other], self.switch[node, one]

    def partners(self):
        return Counter(one for one, _, _ in self.tested)


def _port(spec):
    return spec["node"], f"{spec['device']}:{spec['port']}"


def measured(report, check="active.unreachable"):
    return [finding for finding in report.findings if finding.check == check]


def blamed(report, check="active.unreachable"):
    return {(node, port) for finding in measured(report, check) for node, own in finding.where.items() for port in own}


def gaps(report, check="active.unreachable"):
    return {node: entry.reason for entry in report.unchecked if entry.check == check for node in entry.nodes}
