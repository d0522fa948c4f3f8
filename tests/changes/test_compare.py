import datetime

import pytest
from msgspec.structs import replace

from fabriccheck.changes.compare import compare
from fabriccheck.facts.job import Waiver
from fabriccheck.facts.network import Link, Qos
from tests.checks import editing
from tests.support import layouts
from tests.support.cases import CASES
from tests.support.clusters import snapshot_of, snapshot_of_case
from tests.support.machines import ACS_ON, cluster, server


def after(change, count=4, **job):
    """The comparison of a healthy cluster with itself once `change` has had its second node."""
    nodes = cluster(count)
    change(nodes[1])
    return compare(snapshot_of(cluster(count)), snapshot_of(nodes, **job))


def changes(comparison):
    return [(change.what, change.old, change.new, change.where) for change in comparison.changes]


def checks(findings):
    return [(finding.check, finding.nodes) for finding in findings]


def set_on_nic(**values):
    return lambda node: vars(node.nics[2]).update(values)


def later(snapshot, **facts):
    moved = editing.on_nodes(snapshot, editing.facts(**{"uptime": 9e7, **facts}))
    return replace(moved, collected_at="2999-01-02T00:00:00Z")


@pytest.mark.parametrize("name", list(CASES)[::4])
def test_time_alone_is_no_difference(name):
    snapshot = snapshot_of_case(CASES[name]())
    assert not compare(snapshot, later(snapshot)).differs


def test_traffic_and_idle_gpus_are_no_difference():
    busy, idle = cluster(), cluster()
    for node in busy:
        node.nics[0].counters = {"port_xmit_data": 5, "port_xmit_wait": 5, "np_cnp_sent": 5}
    for node in idle:
        node.nics[0].counters = {"port_xmit_data": 10**15, "port_xmit_wait": 10**9, "np_cnp_sent": 10**7}
        for gpu in node.gpus:
            gpu.gen = gpu.parent.gen = 1
    comparison = compare(snapshot_of(busy), later(snapshot_of(idle)))
    assert (comparison.differs, comparison.notes) == (False, [])


def test_a_containers_interface_and_a_lapsed_waiver_are_no_difference():
    nodes = cluster()
    nodes[0].set_acs(ACS_ON)
    old = snapshot_of(nodes, waivers=(Waiver("pcie.*", "soon", datetime.date(2999, 1, 1)),))
    veth = Link("veth12ab", 99, "veth", addresses=())
    assert not compare(old, editing.on_nodes(later(old), lambda f: replace(f, links=(*f.links, veth)))).differs


@pytest.mark.parametrize(
    ("change", "what", "old", "new", "place"),
    [
        (set_on_nic(firmware="28.41.1000"), "firmware", "28.39.3560", "28.41.1000", "mlx5_2"),
        (set_on_nic(gbps=200), "rate", "400 Gb/s", "200 Gb/s", "mlx5_2:1"),
        (set_on_nic(mtu=1500), "MTU", "9000", "1500", "enp68s0np0"),
        (set_on_nic(name="mlx5_9"), "device name", "mlx5_2", "mlx5_9", "mlx5_9"),
        (set_on_nic(netdev="rail2"), "interface name", "enp68s0np0", "rail2", "rail2"),
        (set_on_nic(counters={"symbol_error": 7}), "symbol_error", "0", "7", "mlx5_2:1"),
        (lambda node: node.nics[2].shift_gids(4, start=3), "GID index (IPv4, RoCE v2)", "3", "4", "mlx5_2:1"),
        (lambda node: setattr(node.nics[2].pci, "gen", 3), "link speed", "Gen5", "Gen3", "0000:44:00.0"),
        (lambda node: setattr(node.gpus[2], "width", 8), "link width", "x16", "x8", "0000:43:00.0"),
        (lambda node: setattr(node.gpus[2].parent, "acs", ACS_ON), "ACS control", "0x0000", "0x001d", "0000:42:00.0"),
        (lambda node: node.pci.remove(node.gpus[2]), "GPU", "NVIDIA H100 80GB HBM3", None, "0000:43:00.0"),
        (lambda node: node.files.update({"nccl.conf": "# x\nA=1\n"}), "config line", None, "A=1", "/etc/nccl.conf"),
    ],
)
def test_one_change_is_one_line(change, what, old, new, place):
    assert changes(after(change)) == [(what, old, new, {"gpu02": [place]})]


def test_a_new_address_shows_with_its_rule_and_no_gid_change():
    assert changes(after(lambda node: node.nics[2].readdress("10.2.2.77/24"))) == [
        ("addresses", "10.2.2.2/24", "10.2.2.77/24", {"gpu02": ["enp68s0np0"]}),
        ("routing rules", "from 10.2.2.2/32 lookup 103", "from 10.2.2.77/32 lookup 103", {"gpu02": []}),
    ]


def test_two_addresses_that_trade_slots_are_a_change_of_index():
    old, new = cluster(1), cluster(1)
    old[0].nics[0].addresses.append("10.9.0.1/24")
    layouts.put_first(new[0].nics[0], "10.9.0.1/24")
    assert ("GID index (IPv4, RoCE v2)", "3, 5", "5, 3", {"gpu01": ["mlx5_0:1"]}) in changes(
        compare(snapshot_of(old), snapshot_of(new))
    )


def test_drivers_and_qos_are_grouped_over_nodes():
    old = editing.on_nodes(snapshot_of(cluster()), editing.fabric_links(qos=Qos("dscp", (3,))))
    new = editing.on_nodes(old, editing.fabric_links(qos=Qos("pcp", ())), ["gpu02", "gpu03"])
    new = editing.on_nodes(new, editing.system(kernel="6.11.0", nvidia_driver="570.1"))
    new = editing.on_nodes(
        new, lambda f: replace(f, devices=tuple(replace(d, driver_version="24.10") for d in f.devices))
    )
    assert [(c.what, c.new, len(c.nodes)) for c in compare(old, new).changes] == [
        ("NVIDIA driver", "570.1", 4),
        ("RDMA driver", "mlx5 24.10", 4),
        ("kernel", "6.11.0", 4),
        ("PFC priorities", "none", 2),
        ("trust", "pcp", 2),
    ]


def test_a_port_that_went_down_has_no_rate_or_gid_to_compare():
    comparison = after(set_on_nic(up=False))
    assert ("state", "ACTIVE", "DOWN", {"gpu02": ["mlx5_2:1"]}) in changes(comparison)
    assert {change.area for change in comparison.changes} == {"port", "network"}
    assert "rate" not in {change.what for change in comparison.changes}
    assert checks(comparison.new_findings) == [("port.down", ["gpu02"])]


def test_a_lost_card_does_not_make_changes_of_those_that_took_its_name():
    def lose(node):
        node.remove("mlx5_6")
        node.nic("mlx5_7").name = "mlx5_6"

    found = changes(after(lose))
    assert [change for change in found if change[0] not in ("routes", "routing rules")] == [
        ("NIC", "ConnectX-7", None, {"gpu02": ["0000:a4:00.0"]}),
        ("RDMA device", "mlx5", None, {"gpu02": ["mlx5_6"]}),
        ("device name", "mlx5_7", "mlx5_6", {"gpu02": ["mlx5_6"]}),
        ("interface", "present", None, {"gpu02": ["enp164s0np0"]}),
    ]


def test_a_renamed_port_keeps_its_counters_and_findings():
    old, new = cluster(), cluster()
    for nodes in (old, new):
        nodes[0].nics[0].gbps, nodes[0].nics[0].counters = 200, {"symbol_error": 5}
    new[0].nics[0].name, new[0].nics[1].name = "mlx5_1", "mlx5_0"
    comparison = compare(snapshot_of(old), snapshot_of(new))
    assert {change.what for change in comparison.changes} == {"device name"}
    assert comparison.new_findings == comparison.gone_findings == []


def test_nodes_come_go_and_fall_silent_without_their_findings_being_mended():
    old, new = cluster(), [*cluster(3), server(5)]
    for node in old[2:]:
        node.set_acs(ACS_ON)
    new[2].reachable = False
    comparison = compare(snapshot_of(old), snapshot_of(new))
    assert changes(comparison) == [
        ("node", "ok", None, {"gpu04": []}),
        ("node", None, "ok", {"gpu05": []}),
        ("status", "ok", "unreachable", {"gpu03": []}),
    ]
    assert comparison.gone_findings == []


def test_a_finding_that_moved_is_new_on_one_node_and_gone_on_another():
    old, new = cluster(), cluster()
    for node in (old[0], old[1], new[1], new[2]):
        node.set_acs(ACS_ON)
    comparison = compare(snapshot_of(old), snapshot_of(new))
    assert checks(comparison.new_findings) == [("pcie.acs", ["gpu03"])]
    assert checks(comparison.gone_findings) == [("pcie.acs", ["gpu01"])]


@pytest.mark.parametrize("backwards", [False, True])
def test_what_only_one_run_could_read_is_a_note(backwards):
    as_root, as_user = cluster(), cluster()
    for root, user in zip(as_root, as_user, strict=True):
        root.set_acs(ACS_ON)
        user.whole_config = False
    comparison = compare(*map(snapshot_of, (as_user, as_root) if backwards else (as_root, as_user)))
    assert comparison.changes == comparison.gone_findings == []
    assert [finding.check for finding in comparison.new_findings] == ["pcie.acs"] * backwards
    assert [(note.text.rpartition(": ")[2], len(note.nodes)) for note in comparison.notes] == [("ACS control", 4)]


@pytest.mark.parametrize("area", ["pci", "devices", "links", "routes", "rules"])
def test_an_unread_area_has_not_gone(area):
    old = snapshot_of(cluster())
    comparison = compare(old, editing.on_nodes(old, editing.facts(**{area: None}), ["gpu02"]))
    assert comparison.changes == []
    assert {tuple(note.nodes) for note in comparison.notes} == {("gpu02",)}


def test_after_a_reboot_only_a_large_count_is_news():
    old, new = cluster(), cluster()
    old[0].nics[0].counters = {"symbol_error": 9000}
    new[0].nics[0].counters = {"symbol_error": 5000, "link_downed": 1}
    comparison = compare(snapshot_of(old), later(snapshot_of(new), boot_id="another"))
    assert changes(comparison) == [("symbol_error", "0", "5000", {"gpu01": ["mlx5_0:1"]})]
    assert [note.text for note in comparison.notes] == ["rebooted in between"]


def test_the_jobs_own_settings_count():
    comparison = after(lambda node: None, nccl="2.20.5", env={"NCCL_IB_TC": "106"})
    assert [change[:3] for change in changes(comparison)] == [
        ("NCCL_IB_TC", None, "106"),
        ("the job's NCCL release", "2.27.5", "2.20.5"),
    ]
    assert [finding.check for finding in comparison.new_findings] == ["gid.link-local"]
