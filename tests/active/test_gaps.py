"""What could not be tested is said so, and blames nobody."""

import pytest
from msgspec.structs import replace

from fabriccheck.active import exchange
from fabriccheck.audit.auditor import audit
from fabriccheck.facts.job import Job
from tests.active.simulation import Fabric, blamed, gaps, roce
from tests.support import machines
from tests.support.clusters import WITHOUT_VERBS, snapshot_of


def assert_incomplete(report, nodes, reason):
    assert (report.verdict, blamed(report), sorted(gaps(report))) == ("incomplete", set(), nodes)
    assert all(reason in said for said in gaps(report).values())


def test_a_lone_node_has_no_partner():
    assert_incomplete(Fabric(roce(1)).report(), ["gpu01"], "no other node")


def test_a_node_with_neither_tool():
    fabric = Fabric(roce(4))
    fabric.tools = {"gpu02": []}
    assert_incomplete(fabric.report(), ["gpu02"], "neither pyverbs nor perftest")


def test_pyverbs_that_finds_no_devices_is_not_called_absent():
    fabric = Fabric(roce(2))
    fabric._tools = lambda *_: {"tools": [], "sees_none": True}
    assert_incomplete(fabric.report(), ["gpu01", "gpu02"], "pyverbs finds no devices")


def test_nodes_with_different_tools_meet_through_one_that_has_both():
    fabric = Fabric(roce(5))
    fabric.tools = {"gpu01": ["perftest"], "gpu02": ["pyverbs"], "gpu03": ["perftest"], "gpu05": ["pyverbs"]}
    assert fabric.report().verdict == "pass"


def test_the_last_working_port_of_a_rail_is_unchecked():
    nodes = machines.cluster(2, rails=4)
    nodes[1].nics[0].up = False
    report = Fabric(snapshot_of(nodes)).report()
    assert ([finding.check for finding in report.findings], list(gaps(report))) == (["port.down"], ["gpu01"])


def test_a_port_that_cannot_be_opened():
    fabric = Fabric(roce(3))
    fabric.unopenable = {("gpu02", "mlx5_1:1")}
    assert_incomplete(fabric.report(), ["gpu02"], "mlx5_1: the test could not use the port (Failed to open")


def test_one_trouble_on_every_device_is_said_once():
    fabric = Fabric(roce(3, rails=4))
    fabric.unopenable = set(fabric.ports)
    (entry,) = [entry for entry in fabric.report().unchecked if entry.check == "active.unreachable"]
    assert (len(entry.nodes), entry.reason) == (3, "the test could not use the port (Failed to open the device)")


def test_efa_has_no_reliable_connections():
    assert_incomplete(Fabric(snapshot_of(machines.cluster(2, machines.EFA))).report(), ["gpu01", "gpu02"], "(EFA)")


@pytest.mark.parametrize("calls", range(1, 8))
def test_a_node_that_is_lost_at_any_point(calls):
    fabric, operations = Fabric(roce(4)), []

    def lose(operation):
        operations.append(operation)
        fabric.down = {"gpu02"} if len(operations) >= calls else set()

    fabric.before_call = lose
    assert_incomplete(fabric.report(), ["gpu02"], "stopped answering during the test (timeout)")


def test_ctrl_c_before_the_retests_blames_nobody():
    fabric = Fabric(roce(4))
    fabric.dead = {("gpu02", "mlx5_0:1")}
    fabric.before_call = lambda _: setattr(fabric, "interrupted", fabric.rounds >= 1)
    assert_incomplete(fabric.report(), ["gpu01", "gpu02", "gpu03", "gpu04"], "interrupted")


class Hanging(Fabric):
    def _step(self, node, ends, request):
        if node == "gpu03":
            request = request | {"start": {}, "mail": {}}
        return super()._step(node, ends, request)


def test_a_device_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(exchange, "MOST_STEPS", 20)
    assert_incomplete(Hanging(roce(4)).report(), ["gpu03"], "did not answer in time")


class Garbling(Fabric):
    def _step(self, node, ends, request):
        return {"0a": 7} if node == "gpu03" else super()._step(node, ends, request)


def test_a_node_that_answers_nonsense():
    assert_incomplete(Garbling(roce(4)).report(), ["gpu03"], "bad-reply")


def test_results_do_not_vouch_for_other_settings():
    fabric = Fabric(roce(2))
    fabric.report()
    changed = replace(fabric.result, jobs={"": Job("2.27.5", {"NCCL_IB_TC": "106"})})
    assert_incomplete(audit(changed, WITHOUT_VERBS), ["gpu01", "gpu02"], "with these settings")
