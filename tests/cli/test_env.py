import json
import os
import subprocess

import pytest

from fabriccheck.facts.storage import save_snapshot
from tests.support.clusters import snapshot_of
from tests.support.command import fabriccheck
from tests.support.machines import cluster

HOSTILE = "x$(touch hacked)`touch hacked`';touch hacked;'"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Index 3 on gpu01 and 5 on gpu02, for a job with a variable that must go."""
    nodes = cluster(2, rails=2, names=["mlx5_0", HOSTILE])
    for nic in nodes[1].nics:
        nic.shift_gids(4)
    path = tmp_path_factory.mktemp("env") / "facts.jsonl"
    save_snapshot(snapshot_of(nodes, "2.19.3", {"NCCL_IB_DISABLE": "1", "NCCL_DEBUG": "WARN"}), path)
    return "--from", path


def sourced(script, hostname, folder, shell):
    (folder / "hostname").write_text(f"#!/bin/sh\necho {hostname}\n")
    (folder / "hostname").chmod(0o755)
    (folder / "env.sh").write_text(script)
    env = {"PATH": f"{folder}:{os.environ['PATH']}", "NCCL_IB_DISABLE": "1"}
    done = subprocess.run([shell, "-euc", ". ./env.sh; env"], cwd=folder, env=env, capture_output=True, text=True)
    return done, dict(line.split("=", 1) for line in done.stdout.splitlines() if line.startswith("NCCL_"))


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_one_script_gives_each_node_its_own(source, tmp_path, shell):
    script = fabriccheck("env", *source).stdout
    for hostname, index in (("gpu01", "3"), ("gpu02.example.org", "5")):
        _, env = sourced(script, hostname, tmp_path, shell)
        hca = f"=mlx5_0:1,{HOSTILE}:1"
        assert env == {"NCCL_IB_HCA": hca, "NCCL_IB_GID_INDEX": index, "NCCL_SOCKET_IFNAME": "=eno1"}
    assert not (tmp_path / "hacked").exists()
    done, _ = sourced(script, "gpu03", tmp_path, shell)
    assert done.returncode != 0
    assert "gpu03 was not checked" in done.stderr


def test_conf_and_json(source):
    lines = fabriccheck("env", *source, "--format", "conf", "--node", "gpu02").stdout.splitlines()
    assert {"NCCL_IB_GID_INDEX=5", "NCCL_SOCKET_IFNAME==eno1"} <= set(lines)
    unclear = fabriccheck("env", *source, "--format", "conf")
    assert (unclear.returncode, "--node" in unclear.stderr) == (2, True)
    settings = json.loads(fabriccheck("env", *source, "--format", "json").stdout)
    assert (settings["per_node"]["gpu01"], settings["unset"]) == ({"NCCL_IB_GID_INDEX": "3"}, ["NCCL_IB_DISABLE"])


def test_a_command_gets_this_nodes_settings_and_gives_its_exit_code(source):
    command = 'echo "$NCCL_IB_GID_INDEX ${NCCL_IB_DISABLE-gone} $NCCL_DEBUG"; exit 7'
    done = fabriccheck(
        "env", *source, "--", "sh", "-c", command, env={"SLURMD_NODENAME": "gpu02", "NCCL_IB_DISABLE": "1"}
    )
    assert (done.stdout, done.returncode) == ("5 gone WARN\n", 7)
    absent = fabriccheck("env", *source, "--node", "gpu01", "--", "no-such-program")
    assert (absent.returncode, "cannot run no-such-program" in absent.stderr) == (2, True)


def test_no_facts_is_no_answer(tmp_path):
    nodes = cluster(1)
    nodes[0].reachable = False
    save_snapshot(snapshot_of(nodes), tmp_path / "facts.jsonl")
    done = fabriccheck("env", "--from", tmp_path / "facts.jsonl")
    assert (done.returncode, done.stdout, "unreachable" in done.stderr) == (3, "", True)
