"""Jobs that lose RDMA or GPUDirect, and lines that only look as if they did."""

import pytest

from tests.triage.cases import ALL_WAIT, BENIGN, FABRIC, FINE, OTHER, ROCE, STARTED, check, each_case
from tests.triage.lines import (
    OOM,
    WORK,
    channel,
    explain,
    info,
    init,
    write,
)

SOCKET = [info(2, "NET/IB : No device found."), info(2, "Using network Socket"), channel(2, "Socket/0")]
ABI = "libibverbs: Warning: Driver bnxt_re does not support the kernel ABI of 6 (supports 1 to 1) for device bnxt_re0"

SLOW = {
    "no device": ([SOCKET], FABRIC, "verbs.provider", "gpu02"),
    "ABI": ([ABI, SOCKET, ALL_WAIT], FABRIC, "verbs.provider", "gpu02"),
    "a filter": ([info(2, "NCCL_IB_HCA set to mlx4"), SOCKET], FABRIC, "hca.filter", "gpu02"),
    "an old release": (
        [SOCKET[0], info(2, "NET/Socket : Using [0]eno1:192.0.2.2<0>"), init(2, 0, 16)],
        FABRIC, "verbs.provider", "gpu02"),
    "turned off": ([info(2, "NCCL_IB_DISABLE set by environment to 1."), SOCKET[1:]], FABRIC, "nccl.env", "gpu02"),
    "one node needs no RDMA": (
        [SOCKET[:2], info(2, "comm 0x1 rank 0 nRanks 16 nNodes 1 localRanks 16 localRank 0 MNNVL 0"), WORK],
        FINE, None, None),
    "sockets don't explain an OOM": ([SOCKET, f"[rank1]: {OOM}"], OTHER, "job.out-of-memory", 1),
    "one node without GPUDirect": ([channel(1, "IB/0/GDRDMA"), channel(2, "IB/0")], FABRIC, "gpu.direct", "gpu02"),
    "no peer memory": (
        [info(1, "NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'"), channel(1, "IBext/0")],
        FABRIC, "gpu.direct", "gpu01"),
    "a far NIC": (
        [info(1, "GPU Direct RDMA Disabled for GPU 1 / HCA 0 (distance 7 > 4)", 1), channel(1, "IB/0", 1),
         channel(1, "IB/0/GDRDMA")], FABRIC, "gpu.affinity", "gpu01"),
    "a far NIC that is not used": (
        [info(1, "GPU Direct RDMA Disabled for GPU 0 / HCA 3 (distance 7 > 4)"), channel(1, "IB/0/GDRDMA"), WORK],
        FINE, None, None),
    "a job works on sockets that it did not ask for": ([SOCKET, WORK], FABRIC, "verbs.provider", "gpu02"),
    "a job works, and one node lacks GPUDirect": (
        [channel(1, "IB/0/GDRDMA"), channel(2, "IB/0"), WORK], FABRIC, "gpu.direct", "gpu02"),
    "staged sends": (
        [channel(1, "IB/0", way="send"), channel(1, "IB/0/GDRDMA", 1), channel(2, "IB/0", way="send"), WORK],
        FINE, None, None),
}  # fmt: skip


@each_case(SLOW)
def test_cause(tmp_path, case):
    check(tmp_path, case)


@pytest.mark.parametrize("line", BENIGN)
def test_alarming_line_in_a_healthy_job(tmp_path, line):
    got = explain(write(tmp_path / "job.log", ROCE, STARTED, channel(1, "IB/0/GDRDMA"), line, WORK))
    assert (got.verdict, got.hosts, got.ranks) == (FINE, [], [])


def test_a_job_that_worked_without_any_gpudirect_gets_a_note(tmp_path):
    refusal = info(1, "NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'")
    got = explain(write(tmp_path / "job.log", refusal, channel(1, "IB/0"), WORK))
    assert (got.verdict, got.hosts) == (FINE, [])
    assert sum("GPUDirect" in note for note in got.notes) == 1
