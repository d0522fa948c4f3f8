"""The site's word: expectations, waivers, groups, and what counts as failing."""

from datetime import date

import pytest
from msgspec.structs import replace

from fabriccheck.audit.auditor import audit
from fabriccheck.audit.result import Policy
from fabriccheck.facts.job import Expectation, Job, Waiver
from tests.checks.editing import only
from tests.support.clusters import WITHOUT_VERBS, raised, report_of, snapshot_of
from tests.support.machines import ACS_ON, cluster, server

BOTH = ["gpu01", "gpu02"]


@pytest.mark.parametrize(
    ("expected", "found"),
    [
        (Expectation(ports=4, gpus=4, gbps=400, firmware=("28.39.*",)), {}),
        (Expectation(ports=5), {"port.missing": BOTH}),
        (Expectation(gpus=8, hosts=("gpu02",)), {"gpu.missing": ["gpu02"]}),
        (Expectation(gbps=800), {"port.rate": BOTH}),
        (Expectation(firmware=("28.41.1000",)), {"vendor.firmware": BOTH}),
    ],
)
def test_expectations_catch_what_every_node_shares(expected, found):
    assert raised(report_of(cluster(2, rails=4), expect=(expected,))) == found


def test_two_approved_firmware_versions_may_meet():
    nodes = cluster(2, rails=2)
    nodes[0].nics[0].firmware = "28.41.1000"
    assert raised(report_of(nodes, expect=(Expectation(firmware=("28.39.3560", "28.41.1000")),))) == {}


def test_the_site_may_name_a_slow_port_as_the_fabric():
    nodes = cluster(2, rails=2)
    for node in nodes:
        node.add_side_nic("mlx5_9", "ens1f0", f"10.50.0.{node.number}/24")
    report = report_of(nodes, expect=(Expectation(fabric=("ens1*",)),))
    assert report.settings.common["NCCL_IB_HCA"] == "=mlx5_9:1"
    assert only(report, "hca.stray").where["gpu01"] == ["mlx5_0:1", "mlx5_1:1"]


def acs_everywhere(*waivers):
    nodes = cluster(3, rails=2)
    for node in nodes:
        node.set_acs(ACS_ON)
    return audit(replace(snapshot_of(nodes, waivers=waivers), collected_at="2027-03-01T08:00:00Z"), WITHOUT_VERBS)


def test_a_waiver_moves_only_its_nodes():
    report = acs_everywhere(Waiver("pcie.*", "BIOS update due", date(2027, 3, 1), ("gpu01", "gpu03")))
    assert (report.verdict, raised(report)) == ("fail", {"pcie.acs": ["gpu02"]})
    assert [(f.nodes, f.reason, f.expires) for f in report.waived] == [
        (["gpu01", "gpu03"], "BIOS update due", "2027-03-01")
    ]


def test_a_waiver_for_all_nodes_passes_the_run_until_it_lapses():
    assert acs_everywhere(Waiver("pcie.acs", "known", date(2027, 6, 1))).verdict == "pass"
    lapsed = acs_everywhere(Waiver("pcie.acs", "known", date(2027, 2, 28)))
    assert (lapsed.verdict, lapsed.waived) == ("fail", [])
    assert "2027-02-28" in lapsed.findings[0].evidence[-1]


def test_each_group_is_a_job_of_its_own():
    snapshot = snapshot_of([*cluster(2, rails=2), *(server(n, rails=4, infiniband=True) for n in (3, 4))])
    nodes = [replace(node, groups=("roce" if node.name in BOTH else "ib",)) for node in snapshot.nodes]
    jobs = {"roce": Job("2.19.3", {"NCCL_IB_GID_INDEX": "3"}), "ib": Job("2.27.5", {"NCCL_IB_GID_INDEX": "3"})}
    report = audit(replace(snapshot, nodes=nodes, jobs=jobs), WITHOUT_VERBS)
    assert raised(report) == {}
    assert report.settings.unset == ["NCCL_IB_GID_INDEX"]
    assert report.settings.of_node("gpu01")["NCCL_IB_GID_INDEX"] == "3"
    assert "NCCL_IB_GID_INDEX" not in report.settings.of_node("gpu03")


@pytest.mark.parametrize(
    ("policy", "verdict", "code"),
    [
        ({}, "incomplete", 3),
        ({"allow_unreachable": 1}, "warn", 0),
        ({"allow_unreachable": 1, "fail_on": "warning"}, "fail", 1),
        ({"allow_unreachable": 1, "require": ("pcie.*",)}, "warn", 0),
        ({"allow_unreachable": 1, "require": ("qos.*",)}, "incomplete", 3),
        ({"allow_unreachable": 1, "require": ("verbs.memlock",)}, "incomplete", 3),
        ({"allow_unreachable": 1, "skip": ("verbs.*", "port.rate", "no.such")}, "pass", 0),
    ],
)
def test_what_counts_as_failing(policy, verdict, code):
    nodes = cluster(3, rails=2)
    nodes[0].reachable, nodes[1].nics[0].gbps = False, 200
    report = audit(snapshot_of(nodes), Policy(**{"skip": ("verbs.*",), **policy}))
    assert (report.verdict, report.exit_code) == (verdict, code)


def test_no_facts_at_all_is_never_a_pass():
    nodes = cluster(1)
    nodes[0].reachable = False
    assert audit(snapshot_of(nodes), Policy(allow_unreachable=5)).verdict == "incomplete"
