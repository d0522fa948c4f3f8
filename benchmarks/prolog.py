"""The whole prolog process on an eight-NIC node, against a bare `python -c pass` of the same interpreter.

Run as root from the checkout: python -m benchmarks.prolog

The node is a written /sys with real netlink, in namespaces of its own. The prolog has a hook's variables, a baseline
and compiled bytecode, as an installed one has. The contenders take turns, and each figure is a median.
prolog.sh detaches the checker, so its CPU time is that of the wrapper alone.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.probe import timed
from tests.support import fleet, machines

TARGET = 10
CHECKOUT = Path(__file__).parents[1]
PROGRAM = str(Path(sys.executable).with_name("fabriccheck"))
JOB = {"SLURMD_NODENAME": "gpu01", "SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_GPUS": "0"}


def race(work: str, rounds: int) -> dict[str, dict[str, float]]:
    options = ["--baseline", f"{work}/baseline.json", "--drain", "*"]
    Path(work, "hooks.conf").write_text(f"FABRICCHECK={PROGRAM}\n")
    env = JOB | {"PYTHONPYCACHEPREFIX": f"{work}/bytecode", "FABRICCHECK_HOOK_CONF": f"{work}/hooks.conf"}
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "prolog": [PROGRAM, "prolog", *options],
        "prolog without a baseline": [PROGRAM, "prolog"],
        "prolog through prolog.sh": [str(CHECKOUT / "slurm/prolog.sh"), *options],
        "task-prolog.sh": [str(CHECKOUT / "slurm/task-prolog.sh")],
    }
    run = partial(subprocess.run, env=env, capture_output=True, check=True)
    said = run([*commands["prolog"], "--timeout", "120"]).stderr  # this run compiles the bytecode
    if b"not checked" not in said or b"baseline" in said or not os.path.exists("/run/fabriccheck/settings"):
        raise RuntimeError(f"the prolog did not judge the node: {said!r}")
    laps = [{name: timed(partial(run, words)) for name, words in commands.items()} for _ in range(rounds + 1)][1:]
    return {
        name: {
            "wall_ms": round(median(lap[name][0] for lap in laps), 1),
            "cpu_ms": round(median(lap[name][1] for lap in laps), 1),
            "ratio": round(median(lap[name][0] / lap["python -c pass"][0] for lap in laps), 2),
        }
        for name in commands
    }


def measure(rounds: int = 30) -> dict[str, dict[str, float]]:
    """By contender: wall_ms, cpu_ms, and the ratio of wall time to Python's start."""
    with fleet.started(machines.cluster(2)) as nodes:
        nodes.run([PROGRAM, "baseline", "-i", "hosts.yaml", "-o", "baseline.json"], check=True)
        script = f"import json, benchmarks.prolog as b; print(json.dumps(b.race({str(nodes.work)!r}, {rounds})))"
        done = nodes.run([sys.executable, "-c", script], "gpu01", env={"PYTHONPATH": str(CHECKOUT)})
        if done.returncode:
            raise RuntimeError(done.stderr)
        return json.loads(done.stdout)


if __name__ == "__main__":
    for contender, figures in measure().items():
        print("{:30}{wall_ms:7.1f} ms{cpu_ms:7.1f} ms of CPU{ratio:7.2f}".format(contender, **figures))
    print(f"Target: at most {TARGET}")
