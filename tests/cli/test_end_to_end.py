"""The whole command against real sshd processes, real netlink and written /sys trees."""

import json

import pytest

from fabriccheck.audit.auditor import audit
from tests.support import fleet
from tests.support.cases import CASES
from tests.support.clusters import WITHOUT_VERBS, document_of, snapshot_of_case
from tests.support.judge import faults_of

pytestmark = pytest.mark.skipif(not fleet.available(), reason="needs root, sshd and iproute2")


@pytest.mark.parametrize(
    "name",
    [
        "mellanox_meets_broadcom",
        "sparse_table_in_pods",
        "nvswitch_management_beside_roce",
        "flat_guest_with_a_topology_file",
        "one_subnet_with_strict_reverse_path",
    ],
)
def test_over_ssh_and_again_from_the_snapshot(name):
    case = CASES[name]()
    job = ["--nccl-version", case.nccl, *(word for pair in case.env.items() for word in ("-e", "=".join(pair)))]
    with fleet.started(case.nodes) as nodes:
        run = ["fabriccheck", "run", "--format", "json", "--skip", "verbs.*"]
        live = nodes.run([*run, "-i", "hosts.yaml", "--save", "facts.gz", *job])
        replayed = nodes.run([*run, "--from", "facts.gz"])
    report = json.loads(live.stdout)
    assert faults_of(case, report, live.returncode) == []
    assert (replayed.stdout, replayed.returncode) == (live.stdout, live.returncode)
    described = document_of(audit(snapshot_of_case(case), WITHOUT_VERBS))
    assert (described["findings"], described["settings"]) == (report["findings"], report["settings"])


def test_on_a_node_itself_the_callers_variables_count():
    with fleet.started(CASES["healthy_single_node"]().nodes) as nodes:
        done = nodes.run("NCCL_IB_GID_INDEX=9 fabriccheck run --format json --skip 'verbs.*'", "gpu01")
        wrapped = nodes.run("NCCL_IB_GID_INDEX=9 fabriccheck env -- printenv NCCL_IB_GID_INDEX", "gpu01")
    assert [finding["check"] for finding in json.loads(done.stdout)["findings"]] == ["gid.empty"]
    assert wrapped.stdout == "3\n"
