"""`--bandwidth`."""

import pytest

from tests.active.simulation import Fabric, blamed, gaps, infiniband, roce
from tests.support import machines
from tests.support.clusters import snapshot_of


def at_line_rate(fabric):
    return {one for one, _, spec in fabric.tested if spec["duration"]}


def test_line_rate_is_sent_only_on_request():
    fabric = Fabric(roce(3))
    report = fabric.report()
    assert (report.verdict, at_line_rate(fabric)) == ("pass", set())
    assert set(gaps(report, "active.slow").values()) == {"line rate is measured only on request"}


@pytest.mark.parametrize(("count", "slow"), [(3, [1]), (3, [3]), (4, [1, 2]), (5, [2, 3]), (201, range(1, 201, 7))])
def test_slow_ports_are_blamed_and_their_partners_are_not(count, slow):
    fabric = Fabric(infiniband(count))
    fabric.gbps = {(f"gpu{n:04d}", "mlx5_0:1"): 180 for n in slow}
    report = fabric.report(bandwidth=True)
    (finding,) = report.findings
    assert (report.verdict, blamed(report, "active.slow"), gaps(report, "active.slow")) == (
        "warn",
        set(fabric.gbps),
        {},
    )
    assert "180 Gb/s with" in finding.evidence[0]
    assert "the median is 390" in finding.evidence[0]


def test_a_slow_port_is_found_on_a_single_rail_of_three_nodes():
    fabric = Fabric(roce(3, rails=1))
    fabric.gbps = {("gpu01", "mlx5_0:1"): 100}
    assert blamed(fabric.report(bandwidth=True), "active.slow") == set(fabric.gbps)


def test_two_nodes_are_slow_together():
    fabric = Fabric(roce(2, rails=4))
    fabric.gbps = {("gpu02", "mlx5_0:1"): 100}
    (finding,) = fabric.report(bandwidth=True).findings
    assert (finding.nodes, "slow together" in finding.summary) == (["gpu01", "gpu02"], True)


def test_busy_ports_and_nodes_without_perftest_are_left_out():
    fabric = Fabric(roce(4))
    fabric.busy, fabric.tools = {("gpu02", "mlx5_1:1")}, {"gpu04": ["pyverbs"]}
    report = fabric.report(bandwidth=True)
    assert at_line_rate(fabric) == {port for port in fabric.ports if port[0] != "gpu04"} - fabric.busy
    assert gaps(report, "active.slow") == {
        "gpu02": "the port is carrying other traffic",
        "gpu04": "perftest is not installed",
    }


def test_slower_cards_are_compared_with_their_own_kind():
    older = [machines.server(n, machines.CX6DX, rails=2) for n in (4, 5)]
    for nic in (nic for node in older for nic in node.nics):
        nic.gbps = 100
    fabric = Fabric(snapshot_of([*machines.cluster(3, rails=2), *older]))
    fabric.gbps = {port: 95 for port in fabric.ports if port[0] in ("gpu04", "gpu05")}
    report = fabric.report(bandwidth=True)
    assert (blamed(report, "active.slow"), gaps(report, "active.slow")) == (set(), {})
