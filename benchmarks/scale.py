"""`run --from` on 10,000 distinct eight-NIC nodes against json.loads of the same lines, and its growth from 1,000."""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from fabriccheck.facts.job import Job
from fabriccheck.facts.node import Node
from fabriccheck.facts.snapshot import Snapshot
from fabriccheck.facts.storage import save_snapshot
from tests.support import clusters, layouts
from tests.support.machines import ACS_ON, server

NODES_PER_LEAF = 32
FAULTY_SHARE = 0.01
PEER = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
FAULTS = (
    lambda node, nic: node.set_acs(ACS_ON),
    lambda node, nic: setattr(nic, "up", False),
    lambda node, nic: setattr(nic, "gbps", 200),
    lambda node, nic: setattr(nic, "mtu", 1500),
    lambda node, nic: setattr(nic, "firmware", "28.36.1010"),
    lambda node, nic: nic.counters.update(link_downed=87),
    lambda node, nic: nic.shift_gids(4),
    lambda node, nic: node.remove(nic.name),
    lambda node, nic: layouts.swap_addresses(*node.nics[2:4]),
)


def nodes(count: int) -> Iterator[Node]:
    """Each with its own name, addresses and counters; each leaf with its own subnets; one in a hundred faulty."""
    rng = random.Random(1)
    clusters.address_of = lambda node: f"198.18.{node.number // 250}.{node.number % 250 + 1}"
    for number in range(count):
        node = server(1)
        node.number, node.name = number, f"gpu{number:05}"
        node.management_mac = lambda number=number: f"02:00:00:00:{number >> 8:02x}:{number & 255:02x}"
        leaf, seat = divmod(number, NODES_PER_LEAF)
        for rail, nic in enumerate(node.nics):
            nic.readdress(f"10.{16 * rail + leaf // 256}.{leaf % 256}.{seat + 1}/24")
            nic.mac = f"{nic.card.oui}:{number >> 8:02x}:{number & 255:02x}:{rail:02x}"
            nic.counters = {name: rng.randrange(10**15) for name in ("port_xmit_data", "port_rcv_data")}
        if rng.random() < FAULTY_SHARE:
            rng.choice(FAULTS)(node, rng.choice(node.nics))
        yield clusters.node_of(node)


def write_snapshot(path: Path, count: int) -> None:
    """In a process of its own, since a child's peak memory starts at its parent's."""
    subprocess.run([sys.executable, "-m", "benchmarks.scale", str(path), str(count)], check=True)


def run(command: list[str]) -> tuple[float, float, int]:
    """Wall seconds, peak megabytes, and lines printed."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        lines = sum(1 for _ in child.stdout)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode not in (0, 1):
        raise RuntimeError(f"{command} exited {child.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024, lines


def measure(repeats: int = 3) -> dict[str, float]:
    best = {}
    with tempfile.TemporaryDirectory() as folder:
        for count in (1000, 10_000):
            path = Path(folder, f"{count}.jsonl")
            write_snapshot(path, count)
            ours = [sys.executable, "-m", "fabriccheck", "run", "--from", str(path), "--skip", "verbs.*"]
            runs = [(run(ours), run([sys.executable, "-c", PEER, str(path)])) for _ in range(repeats)]
            best[count] = min(own for own, _ in runs), min(peer for _, peer in runs)
    (small, _), (large, peer) = best[1000], best[10_000]
    return {
        "seconds": round(large[0], 2),
        "json_loads_seconds": round(peer[0], 2),
        "ratio": round(large[0] / peer[0], 2),
        "megabytes": round(large[1]),
        "report_lines": large[2],
        "time_growth": round(large[0] / small[0], 1),
        "memory_growth": round(large[1] / small[1], 1),
    }


if __name__ == "__main__":
    if len(sys.argv) == 3:
        save_snapshot(Snapshot(list(nodes(int(sys.argv[2]))), {"": Job()}), sys.argv[1])
    else:
        print(json.dumps(measure(), indent=1))
