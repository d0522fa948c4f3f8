"""libibverbs, limits, plugins and RCCL."""

import pytest

from fabriccheck.audit.auditor import audit
from fabriccheck.facts.rdma import Verbs
from tests.checks.editing import context, facts, on_nodes, only, system
from tests.support import layouts
from tests.support.clusters import WITHOUT_VERBS, raised, report_of, snapshot_of
from tests.support.machines import THOR2, cluster

REJECTED = "Driver bnxt_re does not support the kernel ABI of 8 (supports 1 to 1)"
BOTH = ["gpu01", "gpu02"]


def working():
    return on_nodes(snapshot_of(cluster(2, THOR2, rails=2)), facts(verbs=Verbs("pyverbs", ("bnxt_re0", "bnxt_re1"))))


def test_devices_that_open_pass():
    report = audit(working())
    assert raised(report) == {}
    assert not [entry for entry in report.unchecked if entry.check.startswith("verbs.")]


@pytest.mark.parametrize(("in_job", "severity"), [(True, "error"), (False, "warning")])
def test_a_provider_that_rejects_the_abi(in_job, severity):
    snapshot = on_nodes(working(), facts(verbs=Verbs("libibverbs", (), (REJECTED,))), ["gpu02"])
    finding = only(audit(on_nodes(snapshot, context(in_job=in_job))), "verbs.provider")
    assert (finding.nodes, finding.severity) == (["gpu02"], severity)
    assert REJECTED in finding.evidence
    assert any("outside the job" in line for line in finding.evidence) != in_job


@pytest.mark.parametrize(("limit", "low"), [(65536, True), (8 << 20, True), (64 << 30, False), (-1, False)])
def test_locked_memory(limit, low):
    assert raised(audit(on_nodes(working(), context(memlock=limit)))) == ({"verbs.memlock": BOTH} if low else {})


def test_a_library_that_was_not_asked_is_unchecked():
    assert "verbs.provider" in {entry.check for entry in audit(snapshot_of(cluster(2, rails=2))).unchecked}


def test_under_hpcx_the_plugins_age_decides():
    plugin = context(plugins=("/opt/hpcx/nccl_rdma_sharp_plugin/lib/libnccl-net.so.0.0.0",))
    report = audit(on_nodes(snapshot_of(cluster(2, rails=2), "2.27.5"), plugin), WITHOUT_VERBS)
    assert "HPC-X" in only(report, "nccl.env").summary
    assert only(report, "gid.link-local").releases == "<2.21"
    assert report.settings.common["NCCL_IB_GID_INDEX"] == "3"


def test_under_another_plugin_a_bad_pick_is_only_a_warning():
    snapshot = snapshot_of(cluster(2, rails=2), env={"NCCL_IB_GID_INDEX": "1"})
    report = audit(on_nodes(snapshot, context(plugins=("/usr/lib/libnccl-net-other.so",))), WITHOUT_VERBS)
    assert (only(report, "gid.link-local").severity, only(report, "nccl.env").severity) == ("warning", "info")


def test_the_release_found_in_the_job_is_the_one_judged():
    snapshot = on_nodes(snapshot_of(cluster(2, rails=2), None), context(nccl_version="2.19.3"))
    assert only(audit(snapshot, WITHOUT_VERBS), "gid.link-local").severity == "error"


def test_rccl_reads_its_own_file():
    nodes = [layouts.with_amd_gpus(node) for node in cluster(3, THOR2, rails=2)]
    nodes[0].files["nccl.conf"] = nodes[1].files["rccl.conf"] = "NCCL_IB_GID_INDEX=0\n"
    assert raised(report_of(nodes)) == {"gid.link-local": ["gpu02"]}


def test_rccl_is_told_to_use_dmabuf_where_that_is_the_only_way():
    snapshot = snapshot_of([layouts.with_amd_gpus(node) for node in cluster(2, THOR2, rails=2)])
    report = audit(on_nodes(snapshot, system(peer_memory=(), dmabuf_kernel=True)), WITHOUT_VERBS)
    assert only(report, "gpu.direct").remedy == "settings"
    assert report.settings.common["NCCL_DMABUF_ENABLE"] == "1"


def test_a_bad_line_that_the_job_overrides_is_only_mentioned():
    nodes = cluster(2, rails=2)
    nodes[0].files["nccl.conf"] = 'NCCL_IB_GID_INDEX="3"\n'
    assert only(report_of(nodes, env={"NCCL_IB_GID_INDEX": "3"}), "nccl.conf").severity == "info"
