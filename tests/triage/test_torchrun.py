"""Real torchrun jobs, with gloo on loopback."""

import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.triage.lines import explain

pytestmark = [pytest.mark.torch, pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")]

JOB = """
import datetime, os, signal, sys, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=10))
for step in range(3):
    if dist.get_rank() == 1 and step == 2:
        exec(sys.argv[1])
    dist.all_reduce(torch.ones(4), group=group)
while b'"retired":false' in (trace := torch._C._distributed_c10d._dump_fr_trace_json()):
    time.sleep(0.1)
with open(f"trace_{dist.get_rank()}.json", "wb") as file:
    file.write(trace)
dist.destroy_process_group()
"""


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("pass", ("no-failure", None, [])),
        ("sys.exit(0)", ("not-fabric", "job.peer-exited", [1])),
        ("raise ValueError('bad batch')", ("not-fabric", "job.peer-exited", [1])),
        ("os.kill(os.getpid(), signal.SIGKILL)", ("not-fabric", "job.peer-exited", [1])),
        ("time.sleep(120)", ("not-fabric", "job.stall", [1])),
    ],
    ids=["healthy", "exits", "raises", "is killed", "skips a collective"],
)
def test_rank_1(tmp_path, fault, expected):
    (tmp_path / "job.py").write_text(JOB)
    logs = tmp_path / "logs"
    logs.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    with open(logs / "job.log", "wb") as log:
        subprocess.run(
            [*launch, f"--master-port={port}", "../job.py", fault],
            cwd=logs,
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "100"},
            stdout=log,
            stderr=log,
            timeout=200,
        )
    got = explain(logs)
    assert (got.verdict, got.cause, got.ranks) == expected, (logs / "job.log").read_text()
    assert not [note for note in got.notes if note.startswith("Passed over")]
