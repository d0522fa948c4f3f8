"""active.*: what `run --active` measured with real RDMA traffic."""

from __future__ import annotations

from collections.abc import Iterator

from fabriccheck.checks.base import DISRUPTS, USE_THE_SETTINGS, Blind, Fault, Said, cluster_check, job_check
from fabriccheck.checks.findings import NO_SETTING
from fabriccheck.checks.measured import attempt_with, recommended_attempt, setting_of
from fabriccheck.fabric.cluster import Cluster
from fabriccheck.fabric.member import ROCE_HEADERS, Nic
from fabriccheck.fabric.plan import Scene
from fabriccheck.fabric.rails import rail_of
from fabriccheck.facts.active import Attempt, Failure, Gap, PeerPort, PortResults, Setting, Untested
from fabriccheck.facts.node import Node

SLOW_BELOW = 0.7  # of the median

GAPS: dict[Gap, tuple[str, str]] = {
    "no-tool": ("neither pyverbs nor perftest is installed", "Install the distribution's python3-pyverbs or perftest."),
    "no-partner": (
        "no other node had a working port on the same rail to test with",
        "Name two or more nodes of one fabric, with pyverbs on both or perftest on both.",
    ),
    "lost": ("the node stopped answering during the test", "Run again. If it stays, look at the node's kernel log."),
    "interrupted": ("the run was interrupted", "Run again."),
    "trouble": (
        "the test could not use the port",
        "See whether this user can open the device (`ibv_devinfo`) and lock memory (`ulimit -l`), or use --sudo.",
    ),
    "unsupported": ("only RoCE and InfiniBand ports can be tested", "Test it with its vendor's tools."),
    "busy": ("the port is carrying other traffic", "Run again when the node is idle."),
    "not-asked": ("line rate is measured only on request", "Add --bandwidth, which disturbs running jobs."),
}
NO_PERFTEST = "perftest is not installed", "Install the distribution's perftest."
NOT_MEASURED = "the snapshot has no active test of these ports with these settings", "Run again with --active."

NO_PATH = {
    "port": "RDMA traffic does not pass between a port and ports that are known to work",
    "island": "Some ports reach each other, but not the rest of their rail",
    "tie": "RDMA traffic does not pass between these ports, and nothing shows which side is at fault",
    "pair": "RDMA traffic does not pass between two ports, though each works with others",
}
WHERE_TO_LOOK = {
    "port": "Check the port's cable, and the VLAN, routing and access lists of its switch port.",
    "island": "Check the uplinks and routes of the switch that these ports share.",
    "tie": "Check the rail's switches and these ports' cables. With more nodes, the test can tell which is at fault.",
    "pair": "Check the links and routes between their switches: one of several equal paths may be broken.",
}
SYMPTOMS = {
    "refused": "cannot connect to",
    "silent": "gets no message through to",
    "large": "gets a small message, but no multi-packet one, through to",
    "corrupt": "exchanges wrong data with",
}


@job_check("active.unreachable", "error", "fabric")
def unreachable(scene: Scene) -> Said:
    """Real RDMA traffic does not get through a fabric port.

    `run --active` connects each port to its rail's ports on other nodes, with the GID, MTU and traffic class that the
    job would use, and writes both ways. A port that fails is tried against ports that work, so its peers are not
    blamed. Where it reaches only another rail, its cable is crossed, and that rail is named; ping does not show this.

    If the job's settings fail, the recommended ones are tried as well, and both results are reported. A port that
    fails only across rails is a warning, unless NCCL_CROSS_NIC=1.
    """
    return _judge(scene, of_mtu=False)


@job_check("active.mtu", "error", "fabric")
def mtu(scene: Scene) -> Said:
    """The path drops packets of the size that the hosts send.

    Small messages and ping pass, so the job starts, and then hangs or dies with completion error 12 on its first large
    transfer. NCCL uses the smaller of the two hosts' MTUs and does not see the switches'. `run --active` finds the
    largest RDMA MTU that passes.
    """
    return _judge(scene, of_mtu=True)


@cluster_check("active.slow", "warning", "fabric")
def slow(cluster: Cluster) -> Said:
    """A port moves data more slowly than its like.

    `run --active --bandwidth` runs perftest at line rate in both directions, and leaves out ports that are busy. A
    port is slow if, with partners that are not, it stays below 70% of the median of the same cards on like nodes.
    """
    for nic, node, results in _ports(cluster):
        if results is None:
            yield _blind(nic, node, NOT_MEASURED)
        elif unrated := results.unrated:
            yield _blind(nic, node, NO_PERFTEST if unrated.gap == "no-tool" else _explain(unrated))
        elif (rate := results.rate) and rate.gbps < SLOW_BELOW * rate.median:
            summary = "A port moves data more slowly than its like, which holds back the whole job"
            yield Fault(
                nic.member,
                (nic.id,),
                summary
                if rate.proven_partner
                else "These ports are slow together, and nothing shows which is at fault",
                f"{nic.label}: {rate.gbps:.3g} Gb/s with {_name(rate.partner)}; the median is {rate.median:.3g}",
                "Look at the port's errors and pause frames, its PCIe link, its cable and its switch port.",
                only=(node.name,),
            )


def _ports(cluster: Cluster) -> Iterator[tuple[Nic, Node, PortResults | None]]:
    for nic in cluster.working_nics():
        for node in nic.member.nodes:
            stored = node.active.ports if node.active else ()
            yield nic, node, next((results for results in stored if results.port == nic.id), None)


def _blind(nic: Nic, node: Node, words: tuple[str, str]) -> Blind:
    return Blind(nic.member, *words, only=(node.name,))


def _explain(untested: Untested) -> tuple[str, str]:
    reason, fix = GAPS[untested.gap]
    return reason + f" ({untested.detail})" * bool(untested.detail), fix


def _judge(scene: Scene, *, of_mtu: bool) -> Said:
    if any(plan.job_env != member.job_env for member, plan in scene.plans.items()):
        return  # a rehearsal of the advice; what that mends was measured, port by port
    settings = {nic: setting_of(nic, scene) for nic in scene.cluster.working_nics()}
    rails = _Rails(scene.cluster)
    for nic, node, results in _ports(scene.cluster):
        own = attempt_with(results, settings[nic], scene.releases[-1]) if results else None
        untested = results.untested if results else None
        if own is None or (untested and untested.gap != "no-partner"):
            yield _blind(nic, node, _explain(untested) if untested else NOT_MEASURED)
        if results and own and own.failure:
            advised = recommended_attempt(results, scene.releases[-1])
            remaining = _remaining(own.failure, advised)
            if ((remaining or own.failure).passing_mtu is not None) == of_mtu:
                yield _fault(nic, own, advised, remaining, rails).but(only=(node.name,))


def _remaining(own: Failure, advised: Attempt | None) -> Failure | None:
    """What the recommended settings leave of a failure. Mending a port's own rail is a cure, whatever lies beyond."""
    if advised is None:
        return own
    return None if advised.failure and advised.failure.across_rails > own.across_rails else advised.failure


def _fault(nic: Nic, own: Attempt, advised: Attempt | None, remaining: Failure | None, rails: _Rails) -> Fault:
    assert own.failure
    failure, cured = remaining or own.failure, remaining is None
    evidence = f"{nic.label}, with {_describe(nic, own.setting)}, {_what_happened(own.failure)}"
    if advised and (cured or advised.setting != own.setting):
        then = _what_happened(remaining) if remaining else "passes" + " along its rail" * bool(advised.failure)
        evidence += f"; with the recommended settings ({_describe(nic, advised.setting)}) it {then}"
    fault = Fault(nic.member, (nic.id,), NO_PATH[failure.blame], evidence, WHERE_TO_LOOK[failure.blame])
    if own.failure.across_rails and own.setting.cross_nic != 1:
        fault = fault.but(severity="warning")
    if cured:
        summary = "RDMA traffic fails with the job's settings, and passes with the recommended ones"
        return fault.but(summary=summary, fix=USE_THE_SETTINGS, remedy="settings")
    if failure.passing_mtu:
        return _small_mtu(fault, nic, failure.mtu, failure.passing_mtu)
    if failure.wired_to:
        return _crossed(fault, nic, failure, rails)
    if failure.symptom == "corrupt":
        fix = "Take the node out of service, and test its card and memory."
        return fault.but(summary="Data arrives altered, without an error", fix=fix, severity="error", remedy="node")
    if failure.across_rails:
        fix = "Check the routes and links between the rails' switches. NCCL_CROSS_NIC=0 keeps NCCL on its rails."
        return fault.but(summary="RDMA traffic passes along a port's rail, but not to other rails", fix=fix)
    if nic.kind == "RoCE" and nic.target is None:
        return fault.but(fix="Give the port its fabric address; see gid.missing.", remedy="node")
    if nic.target and (advised or own).setting.gid_index != nic.target.gid.index:
        return fault.but(fix=f"{NO_SETTING} See the finding on this port's GID.", remedy="settings")
    return fault


def _small_mtu(fault: Fault, nic: Nic, used: int, passing: int) -> Fault:
    fix = f"Have the subnet manager and the switches on the path allow an MTU of {used}."
    if nic.kind == "RoCE":
        fix = (
            f"Raise the MTU of the switch ports on the path to at least {used + ROCE_HEADERS}. Until then, an "
            f"interface MTU of {1500 if passing == 1024 else passing + ROCE_HEADERS} "
            f"on these ports works, more slowly {DISRUPTS}."
        )
    return fault.but(
        summary="The path drops packets of the hosts' MTU: small messages pass, and large transfers fail",
        evidence=f"{fault.evidence}; MTU {used} fails, and {passing} passes",
        fix=fix,
    )


def _crossed(fault: Fault, nic: Nic, failure: Failure, rails: _Rails) -> Fault:
    assert failure.wired_to
    found, meant = rails.name(failure.wired_to), rails.name(failure.partner)
    if failure.blame == "tie":
        summary = "Cables are crossed: the nodes differ in which port is on which rail"
        seen = f"{nic.label} belongs on {meant}, but shares a switch with {_name(failure.wired_to)} of {found}"
    else:
        summary = "Cables are crossed: a port is on another rail than the same port of the other nodes"
        seen = f"{nic.label} is really on {found}, where it reaches {_name(failure.wired_to)}; it belongs on {meant}"
    fix = f"Plug each of these ports into its own rail's switch, or correct the switch port's VLAN {DISRUPTS}."
    return fault.but(summary=summary, evidence=seen, fix=fix)


class _Rails:
    def __init__(self, cluster: Cluster) -> None:
        self._members = {name: member for member in cluster.workers for name in member.names}

    def name(self, port: PeerPort) -> str:
        nics = self._members[port.peer].fabric if port.peer in self._members else ()
        subnet = next((rail_of(nic) for nic in nics if nic.id == port.port), None)
        return f"rail {port.rail}" + f" ({subnet})" * bool(subnet)


def _name(port: PeerPort) -> str:
    return f"{port.peer} {port.port}"


def _what_happened(failure: Failure) -> str:
    who = "is among ports of which one " * (failure.blame == "island")
    return f"{who}{SYMPTOMS[failure.symptom]} {_name(failure.partner)} ({failure.detail})"


def _describe(nic: Nic, setting: Setting) -> str:
    parts = [f"GID index {setting.gid_index}" if nic.kind == "RoCE" else f"key index {setting.pkey_index}"]
    parts += [f"traffic class {setting.traffic_class}"] * (nic.kind == "RoCE" and setting.traffic_class != 0)
    parts += [f"service level {setting.service_level}"] * (setting.service_level != 0)
    parts += [f"NCCL_CROSS_NIC={setting.cross_nic}"] * (setting.cross_nic != 2)
    return ", ".join(parts)
