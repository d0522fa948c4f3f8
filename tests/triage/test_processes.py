"""A rank dies of its GPU, its memory, an exception or a signal."""

from tests.triage.cases import ALL_WAIT, FABRIC, FINE, OPEN, OTHER, ROCE, STARTED, check, each_case
from tests.triage.lines import (
    CLOSED,
    OOM,
    WORK,
    completion,
    explain,
    info,
    kernel,
    timeout,
    timeouts,
    warn,
    write,
    xid,
)

TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON gpu01 CANCELLED AT 2026-03-12T14:00:00 DUE TO TIME LIMIT ***"

PORT_ERROR = warn(2, "NET/IB : mlx5_1:1 Got async event : port error")
KILL = "E0312 14:10:00.468000 14 api.py:826] failed (exitcode: -9) local_rank: 1 (pid: 201) of binary: python"
GLOO_CLOSED = "RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [192.0.2.2]:50114"
DESTROYED = info(1, "comm 0x55d1 rank 0 nranks 4 cudaDev 0 busId 13000 - Destroy COMPLETE")

PROCESSES = {
    "OOM before status 12": ([f"[rank2]: {OOM}", completion(1, 2), timeout(0)], OTHER, "job.out-of-memory", 2),
    "OOM printed last": ([timeouts(0, 1, 3), f"[rank2]: {OOM}"], OTHER, "job.out-of-memory", 2),
    "OOM after that rank's time-out": ([STARTED, ALL_WAIT, f"[rank2]: {OOM}"], OPEN, None, None),
    "OOM after a port error": ([PORT_ERROR, completion(1, 2), f"[rank2]: {OOM}"], FABRIC, "port.down", "gpu02"),
    "OOM under srun": ([f" 5: {OOM}"], OTHER, "job.out-of-memory", 5),
    "OOM in NCCL": ([warn(2, "Cuda failure 2 'out of memory'")], OTHER, "job.out-of-memory", "gpu02"),
    "OOM of HIP": (["[rank1]: RuntimeError: HIP out of memory. Tried to allocate"], OTHER, "job.out-of-memory", 1),
    "OOM that was caught": (["WARNING: CUDA out of memory, retrying with batch size 8", WORK], FINE, None, None),
    "the OOM killer": (
        [STARTED, completion(1, 2), kernel(2, "Out of memory: Killed process 201 (python) total-vm:9kB")],
        OTHER, "job.out-of-memory", 3),
    "the OOM killer took another's": (
        [STARTED, ALL_WAIT, kernel(2, "Memory cgroup out of memory: Killed process 77 (fluentd)")], OPEN, None, None),
    "Slurm's OOM": (
        ["slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed.",
         "srun: error: gpu02: task 3: Out Of Memory", timeout(0)], OTHER, "job.out-of-memory", "gpu02"),
    "Slurm tells of the OOM last": (
        [completion(1, 2), "srun: error: gpu02: task 3: Out Of Memory"], OTHER, "job.out-of-memory", "gpu02"),
    "the OOM killer's summary": (
        [ALL_WAIT, kernel(2, "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),task=python,pid=201,uid=0")],
        OTHER, "job.out-of-memory", "gpu02"),
    "Xids that need a reset": ([ALL_WAIT, xid(2, 158)], OTHER, "gpu.fault", "gpu02"),
    "an Xid beside a job that ended well": ([STARTED, DESTROYED, xid(2, 79, at="Feb 12 14:10:00")], FINE, None, None),
    "advice on OOM": (["Set PYTORCH_CUDA_ALLOC_CONF to avoid CUDA out of memory errors", WORK], FINE, None, None),
    "OOM in C++": (
        ["terminate called after throwing an instance of 'std::bad_alloc'"], OTHER, "job.out-of-memory", None),
    "OOM in cuBLAS": (
        ["[rank2]: RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when"], OTHER, "job.out-of-memory", 2),
    "torchrun tells of a kill last": ([STARTED, completion(1, 2), "gpu02: " + KILL], OTHER, "job.peer-exited", 3),
    "srun kills the rest": (
        [completion(1, 2), "srun: error: gpu02: task 3: Killed"], FABRIC, "active.unreachable", "gpu01"),
    "Slurm tells of a crash last": (
        [completion(1, 2), "srun: error: gpu02: task 3: Segmentation fault"], OTHER, "job.peer-exited", "gpu02"),
    "a crash after the host's own error": (
        [completion(1, 2), "srun: error: gpu01: task 0: Segmentation fault"], FABRIC, "active.unreachable", "gpu01"),
    "UCX reports a crash": (
        ["[gpu02:4411 :0:4411] Caught signal 11 (Segmentation fault: address not mapped)", completion(1, 2)],
        OTHER, "job.peer-exited", "gpu02"),
    "Python reports a crash": (
        ["Fatal Python error: Segmentation fault", completion(1, 2)], OTHER, "job.peer-exited", None),
    "an Xid of another host": ([STARTED, ALL_WAIT, xid(9, 79)], OPEN, None, None),
    "an Xid of a pod's node": (
        [[line.replace("gpu0", "worker-") for line in STARTED], ALL_WAIT, xid(9, 79)], OTHER, "gpu.fault", "gpu09"),
    "off the bus": ([completion(1, 2), ALL_WAIT, xid(2, 79)], OTHER, "gpu.fault", "gpu02"),
    "ECC": (
        ["[rank1]: RuntimeError: CUDA error: uncorrectable ECC error encountered", timeout(0)], OTHER, "gpu.fault", 1),
    "an old Xid": ([STARTED, ALL_WAIT, xid(2, 79, at="Feb 12 14:10:00")], OPEN, None, None),
    "harmless Xids": ([STARTED, ALL_WAIT, xid(2, 63), xid(2, 92), xid(2, 45)], OPEN, None, None),
    "the application's Xid": (
        ["[rank1]: RuntimeError: CUDA error: an illegal memory access was encountered", xid(1, 31), timeout(0)],
        OTHER, "job.peer-exited", 1),
    "an exception": (["[rank1]: KeyError: 'labels'", completion(1, 2), timeout(0)], OTHER, "job.peer-exited", 1),
    "an exception ends the log": (["Traceback:", "ValueError: bad batch"], OTHER, "job.peer-exited", None),
    "an exception that was survived": (["ValueError: bad batch", "step 2", WORK], FINE, None, None),
    "one long before a fabric error": (["ValueError: bad", completion(1, 2)], FABRIC, "active.unreachable", "gpu01"),
    "killed": ([STARTED, "gpu02: " + KILL, completion(1, 2)], OTHER, "job.peer-exited", 3),
    "killed after the time-outs": ([STARTED, ALL_WAIT, KILL.replace("14:10", "14:21")], OPEN, None, None),
    "a segmentation fault": (
        ["mpirun noticed that process rank 3 with PID 0 on node gpu02 exited on signal 11 (Segmentation fault)."],
        OPEN, "job.peer-exited", 3),
    "preempted": (
        ["slurmstepd: error: *** JOB 7 ON gpu01 CANCELLED AT 2026-03-12T14:00:00 DUE TO PREEMPTION ***",
         completion(1, 2)],
        OTHER, "job.peer-exited", None),
    "out of time": ([WORK, TIME_LIMIT], OTHER, None, None),
    "out of time with no work": (["running step 1/10", TIME_LIMIT], OPEN, None, None),
    "out of time with no work after the start": ([STARTED, TIME_LIMIT], OPEN, None, None),
    "out of time long after the last work": (
        [[f"2026-03-12 11:00:00 {line}" for line in WORK], TIME_LIMIT], OPEN, None, None),
    "errors after the time limit": ([WORK, TIME_LIMIT, completion(1, 2)], OTHER, None, None),
    "an exit before status 12": (
        ["srun: error: gpu02: task 3: Exited with exit code 1", completion(1, 2)], OTHER, "job.peer-exited", "gpu02"),
    "a loader was killed": (
        ["[rank1]: RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.", timeout(0)],
        OTHER, "job.peer-exited", 1),
    "the peer had its own trouble": (
        [STARTED, warn(2, "Something new").replace("net_ib", "net"), warn(1, CLOSED)],
        OPEN, "job.peer-exited", "gpu02"),
    "hang-ups at shutdown": (
        [STARTED, warn(1, CLOSED), DESTROYED], FINE, None, None),
    "gloo's peer left": ([ROCE, GLOO_CLOSED], OTHER, "job.peer-exited", "gpu02"),
    "NCCL's peer left, and its log is missing": ([warn(1, CLOSED)], OPEN, "job.peer-exited", "gpu02"),
    "NCCL's peer left": ([STARTED, warn(1, CLOSED)], OTHER, "job.peer-exited", "gpu02"),
    "two releases": (
        [warn(1, "Mismatched NCCL version detected : rank 0 version 22304 rank 2 version 22105")], OTHER, None, 2),
    "a bare NCCL error": (["[rank0]: torch.distributed.DistBackendError: NCCL error in: x.cpp:1"], OPEN, None, None),
}  # fmt: skip


@each_case(PROCESSES)
def test_cause(tmp_path, case):
    check(tmp_path, case)


def test_stamps_order_causes_across_files(tmp_path):
    oom = write(tmp_path / "a.log", f"2026-03-12 14:15:00 [rank2]: {OOM}")
    error = write(tmp_path / "b.log", completion(1, 2, 4, at="14:10:00"))
    got = explain(oom, error)
    assert got.cause == "pcie.acs"
    assert "Memory ran out" in got.notes[0]


def test_a_kernel_log_is_of_the_host_in_its_name(tmp_path):
    write(tmp_path / "job.log", STARTED, ALL_WAIT)
    write(tmp_path / "dmesg-gpu02.txt", "[91234.123456] NVRM: Xid (PCI:0000:3b:00): 48, pid=1, DBE")
    assert explain(tmp_path).hosts == ["gpu02"]


def test_errors_that_follow_a_death_are_not_put_on_the_path(tmp_path):
    assert explain(write(tmp_path / "job.log", f"[rank2]: {OOM}", completion(1, 2))).notes == []


def test_a_launcher_that_got_a_signal_is_not_the_applications_error(tmp_path):
    write(
        tmp_path / "gpu01.log",
        "[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [192.0.2.2]:50114",
        "  host      : gpu01",
        "  rank      : 0 (local_rank: 0)",
        "  exitcode  : 1 (pid: 200)",
    )
    write(tmp_path / "gpu02.log", "torch.distributed.elastic.api.SignalException: Process 7 got signal: 15")
    got = explain(tmp_path)
    assert (got.cause, got.ranks, got.hosts) == ("job.peer-exited", [1], ["192.0.2.2"])
