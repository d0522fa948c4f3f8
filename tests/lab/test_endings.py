"""However a run ends, nothing stays running on a node."""

import json
import signal
import subprocess
from contextlib import contextmanager

from tests.lab.guests import running
from tests.lab.runs import HIDE_PYVERBS, IN_THE_LAB, LEFTOVERS, NEW_NCCL, places, unchecked
from tests.support.waiting import wait_until

pytestmark = IN_THE_LAB

# In perftest's place, a program that opens a queue pair and then waits for ever.
HANG = """
printf '#!/bin/sh\\nexec ibv_rc_pingpong -p $((20000 + $$ %% 10000))\\n' > /run/hang; chmod +x /run/hang
mount --bind /run/hang /usr/bin/ib_write_bw
"""


@contextmanager
def midway(lab, nodes):
    """A run that is held up by node 2, with queue pairs open there."""
    lab.on(2, f"{HIDE_PYVERBS}\n{HANG}")
    words = ("run", "--active", "--format", "json", "--nccl-version", NEW_NCCL, "-e", "NCCL_CROSS_NIC=0")
    with running(lab.command(*words, nodes=nodes), stdout=subprocess.PIPE) as run:
        lab.on(2, "until rdma resource show qp | grep -qw RC; do sleep 0.5; done")
        yield run
    wait_until(lambda: not any(lab.on_all(LEFTOVERS, nodes)), 30)


def test_ctrl_c_gives_an_incomplete_report_that_blames_nobody(lab):
    with midway(lab, (1, 2)) as run:
        run.send_signal(signal.SIGINT)
        report = json.loads(run.communicate()[0])
    assert (run.returncode, places(report)) == (3, {})
    assert set(unchecked(report, "active.unreachable").values()) == {"the run was interrupted"}


def test_a_killed_controller_takes_its_programs_with_it(lab):
    with midway(lab, (1, 2)) as run:
        run.kill()
    assert run.returncode == -signal.SIGKILL


def test_a_node_that_falls_silent_times_out_and_its_peers_are_still_tested(lab):
    with midway(lab, (1, 2, 3)) as run:
        session = lab.on(2, "session=$(ps -o ppid= $(pgrep -o python)); kill -STOP $session; echo $session")
        try:
            report = json.loads(run.communicate()[0])
        finally:
            lab.on(2, f"kill -CONT {session}")
    assert (run.returncode, places(report)) == (3, {})
    assert unchecked(report, "active.unreachable") == {"node2": "the node stopped answering during the test (timeout)"}
