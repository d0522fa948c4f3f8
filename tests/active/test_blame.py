"""The report names the ports at fault, and no others."""

from random import Random

import pytest

from fabriccheck.audit.auditor import audit
from fabriccheck.facts.storage import load_snapshots, save_snapshot
from tests.active.simulation import Fabric, blamed, gaps, infiniband, measured, roce
from tests.support import machines
from tests.support.clusters import WITHOUT_VERBS, snapshot_of

ON_RAILS = {"NCCL_CROSS_NIC": "0"}


def rail(numbers, port="mlx5_0:1", digits=2):
    return {(f"gpu{n:0{digits}d}", port) for n in numbers}


@pytest.mark.parametrize(
    ("count", "dead"),
    [(3, [2]), (4, [2, 3]), (4, [1, 3]), (5, [1, 3, 5]), (7, [7, 1]), (9, range(1, 8)), (40, range(1, 41, 2))],
)
def test_dead_ports_are_blamed_and_their_peers_are_not(count, dead):
    fabric = Fabric(roce(count))
    fabric.dead = rail(dead)
    report = fabric.report()
    (finding,) = report.findings
    assert (blamed(report), gaps(report)) == (fabric.dead, {})
    assert (finding.severity, finding.remedy, "known to work" in finding.summary) == ("error", "fabric", True)


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_dead_ports_and_small_mtus_is_located(seed):
    random = Random(seed)
    count = random.randint(3, 60)
    fabric = Fabric(infiniband(count, env=ON_RAILS))
    broken = random.sample(range(1, count + 1), random.randint(1, min(count - 2, 3 * count // 4)))
    fabric.dead = rail(broken[::2], digits=4)
    fabric.mtu = dict.fromkeys(rail(broken[1::2], digits=4), 1024)
    report = fabric.report()
    assert (blamed(report), blamed(report, "active.mtu"), gaps(report)) == (fabric.dead, set(fabric.mtu), {})


def test_a_whole_dead_rail_is_one_finding_after_a_few_rounds():
    fabric = Fabric(infiniband(300))
    fabric.dead = rail(range(1, 301), digits=4)
    report = fabric.report()
    assert (len(report.findings), blamed(report)) == (1, fabric.dead)
    assert fabric.rounds <= 6


@pytest.mark.parametrize("build", [roce, lambda count: infiniband(count, rails=4)])
@pytest.mark.parametrize("place", [0, 1])
def test_between_two_nodes_the_other_rails_show_which_port_is_at_fault(build, place):
    fabric = Fabric(build(2))
    names = [node.name for node in fabric.snapshot.nodes]
    fabric.dead = {(names[place], "mlx5_0:1")}
    report = fabric.report()
    assert (blamed(report), gaps(report)) == (fabric.dead, {})

    fabric.mtu, fabric.dead = dict.fromkeys(fabric.dead, 1024), set()
    report = fabric.report()
    assert (blamed(report), blamed(report, "active.mtu")) == (set(), set(fabric.mtu))


def test_a_stray_cable_between_two_nodes_does_not_convict_its_peer():
    fabric = Fabric(infiniband(2, rails=4, env=ON_RAILS))
    fabric.routed, fabric.switch["gpu0002", "mlx5_0:1"] = False, 1
    assert blamed(fabric.report()) == rail([1, 2], digits=4)


def test_two_nodes_on_isolated_rails_are_a_tie():
    fabric = Fabric(roce(2, env=ON_RAILS))
    fabric.dead, fabric.routed = rail([2]), False
    (finding,) = fabric.report().findings
    assert (finding.nodes, "nothing shows which side" in finding.summary) == (["gpu01", "gpu02"], True)


def test_a_failure_in_a_shared_subnet_points_to_arp():
    nodes = machines.cluster(3, rails=2)
    for host, nic in enumerate((nic for node in nodes for nic in node.nics), 1):
        nic.readdress(f"10.2.0.{host}/24")
    fabric = Fabric(snapshot_of(nodes, env=ON_RAILS))
    fabric.dead = rail([2])
    (finding,) = measured(fabric.report())
    assert (finding.remedy, "net.shared-subnet" in finding.fix) == ("node", True)


def test_a_missing_route_is_for_the_nodes_admin():
    nodes = machines.cluster(3, rails=1)
    nodes[1].nics[0].readdress("10.9.0.2/24")
    nodes[1].nics[0].gateway = None
    fabric = Fabric(snapshot_of(nodes))
    fabric.dead = rail([2])
    (finding,) = measured(fabric.report())
    assert (finding.nodes, finding.remedy, "no route" in finding.summary) == (["gpu02"], "node", True)


def test_a_leaf_without_uplinks_is_blamed_as_a_whole():
    fabric = Fabric(roce(20))
    leaf = rail(range(5, 9))
    fabric.cut = lambda one, other: (one in leaf) != (other in leaf)
    report = fabric.report()
    assert blamed(report) == leaf
    assert "not the rest of their rail" in report.findings[0].summary


def test_a_failure_that_does_not_repeat_blames_nobody():
    fabric = Fabric(roce(5))
    fabric.cut = lambda one, other: fabric.rounds == 0 and "gpu03" in (one[0], other[0])
    assert fabric.report().verdict == "pass"


def test_wrong_data_is_an_error_of_the_node():
    fabric = Fabric(roce(4))
    fabric.corrupting = rail([3])
    (finding,) = fabric.report().findings
    assert (finding.nodes, finding.remedy, "altered" in finding.summary) == (["gpu03"], "node", True)


@pytest.mark.parametrize("build", [roce, infiniband])
def test_crossed_cables_are_named_with_their_real_rail(build):
    fabric = Fabric(build(6, rails=4, env=ON_RAILS))
    fabric.routed = build is roce
    name = fabric.snapshot.nodes[3].name
    fabric.swap(name, "mlx5_1:1", "mlx5_3:1")
    (finding,) = fabric.report().findings
    assert finding.where == {name: ["mlx5_1:1", "mlx5_3:1"]}
    assert "mlx5_1 is really on rail 3" in finding.evidence[0]
    assert "mlx5_3 is really on rail 1" in finding.evidence[1]


def test_a_rack_that_is_crossed_alike_is_one_finding():
    fabric = Fabric(roce(12))
    for name in ("gpu04", "gpu05", "gpu06"):
        fabric.swap(name)
    (finding,) = fabric.report().findings
    assert (finding.nodes, finding.summary[:18]) == (["gpu04", "gpu05", "gpu06"], "Cables are crossed")


def test_crossed_cables_between_two_nodes_name_both():
    fabric = Fabric(roce(2))
    fabric.swap("gpu02")
    (finding,) = fabric.report().findings
    assert (finding.nodes, "nodes differ" in finding.summary) == (["gpu01", "gpu02"], True)


def test_a_dead_port_on_one_flat_switch_is_not_called_crossed():
    fabric = Fabric(infiniband(2))
    fabric.dead = rail([2], digits=4)
    (finding,) = fabric.report().findings
    assert "crossed" not in finding.summary


@pytest.mark.parametrize("tools", [["pyverbs"], ["perftest"]])
@pytest.mark.parametrize("small", [[3], [1, 2, 3, 4]])
def test_a_small_path_mtu_is_measured(tools, small):
    fabric = Fabric(roce(4))
    fabric.tools = {node.name: tools for node in fabric.snapshot.nodes}
    fabric.mtu = dict.fromkeys(rail(small), 1024)
    report = fabric.report()
    (finding,) = report.findings
    assert blamed(report, "active.mtu") == rail(small)
    assert "MTU 4096 fails, and 1024 passes" in finding.evidence[0]


def test_neighbours_with_a_small_mtu_do_not_hide_a_switch_that_drops_large_frames():
    nodes = machines.cluster(7, rails=1)
    nodes[1].nics[0].mtu = nodes[3].nics[0].mtu = 1500
    fabric = Fabric(snapshot_of(nodes))
    fabric.mtu = dict.fromkeys(rail([3]), 1024)
    assert blamed(fabric.report(), "active.mtu") == rail([3])


def test_one_port_that_cannot_cross_rails_is_a_warning():
    fabric = Fabric(roce(5, rails=4))
    (port,) = rail([2])
    fabric.cut = lambda one, other: one[1] != other[1] and port in (one, other)
    report = fabric.report()
    assert (report.verdict, blamed(report)) == ("warn", {port})


def test_what_the_recommended_settings_cure_is_kept_apart_from_what_they_do_not():
    fabric = Fabric(roce(6, nccl="2.20.5"))
    fabric.leaf = {node.name: node.name for node in fabric.snapshot.nodes}
    fabric.dead = rail([4])
    report = fabric.report()
    by_remedy = {finding.remedy: finding for finding in measured(report)}
    assert by_remedy["fabric"].where == {"gpu04": ["mlx5_0:1"]}
    assert len(by_remedy["settings"].nodes) == 6
    assert by_remedy["settings"].fix == "Use the recommended settings."
    assert "with GID index 0" in by_remedy["settings"].evidence[0]
    assert "(GID index 3) it passes" in by_remedy["settings"].evidence[0]
    assert report.bad_nodes == ["gpu04"]


def test_a_setting_that_mends_the_rail_is_the_remedy_though_rails_do_not_cross():
    fabric = Fabric(roce(3, nccl="2.20.5"))
    fabric.leaf, fabric.routed = {"gpu03": 1}, False
    report = fabric.report()
    (error,) = [finding for finding in measured(report) if finding.severity == "error"]
    assert (error.nodes, error.remedy, report.bad_nodes) == (["gpu03"], "settings", [])
    assert error.evidence[0].endswith("it passes along its rail")


def test_an_empty_slot_is_blamed_even_between_two_nodes():
    nodes = machines.cluster(2, rails=1)
    nodes[1].nics[0].shift_gids(4)
    report = Fabric(snapshot_of(nodes, env={"NCCL_IB_GID_INDEX": "3"})).report()
    assert (blamed(report), gaps(report), measured(report)[0].remedy) == (rail([2]), {}, "settings")


def test_with_the_release_unknown_a_failure_of_old_ones_is_a_warning():
    fabric = Fabric(roce(3, nccl=None))
    fabric.leaf = {"gpu03": 1}
    (finding, *_) = measured(fabric.report())
    assert (finding.severity, finding.releases, finding.remedy) == ("warning", "<2.21", "settings")


def test_a_saved_snapshot_gives_the_same_report(tmp_path):
    fabric = Fabric(roce(5, nccl="2.20.5"))
    fabric.swap("gpu02")
    fabric.mtu, fabric.gbps = dict.fromkeys(rail([4]), 512), dict.fromkeys(rail([5]), 100)
    report = fabric.report(bandwidth=True)
    save_snapshot(fabric.result, str(tmp_path / "facts"))
    again = audit(load_snapshots([str(tmp_path / "facts")]), WITHOUT_VERBS)
    assert {finding.check for finding in report.findings} >= {"active.unreachable", "active.mtu", "active.slow"}
    assert (again.findings, again.unchecked) == (report.findings, report.unchecked)
