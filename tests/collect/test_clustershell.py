"""ClusterShell's gateways, on a real sshd that stands for gateways and nodes alike."""

import os
import sys

import pytest
from ClusterShell.Task import Task
from msgspec.structs import replace

from fabriccheck.errors import InputError
from tests.collect.support import fleet_of, script, survey
from tests.support.sshd import running_sshd
from tests.support.waiting import is_running, wait_until

HERE = os.uname().nodename.partition(".")[0]


@pytest.fixture
def topology(own_home, monkeypatch):
    (path := own_home / ".config/clustershell/topology.conf").parent.mkdir(parents=True, exist_ok=True)
    monkeypatch.setattr(Task, "TOPOLOGY_CONFIGS", [str(path)])
    monkeypatch.setenv("CLUSTERSHELL_GW_PYTHON_EXECUTABLE", sys.executable)
    return path


@pytest.fixture
def site(tmp_path):
    """Every name but `down` leads to the one server, which logs the commands that it is given."""
    login = script(
        tmp_path / "login", f'echo "$SSH_ORIGINAL_COMMAND" >>{tmp_path}/commands; eval "$SSH_ORIGINAL_COMMAND"'
    )
    with running_sshd(tmp_path, f"ForceCommand exec {login}") as sshd:
        sshd.config.write_text("Host down\nHostName 127.0.0.2\nHost *\nHostName 127.0.0.1\n")
        yield sshd


def named(site, names):
    return [replace(site.host(name), address=None) for name in names.split()]


def test_nodes_are_reached_through_their_gateways(site, topology, trial):
    topology.write_text(f"[routes]\n{HERE}: gw[1-2]\ngw1: a[1-2],down\ngw2: b1\n")
    with fleet_of(named(site, "a1 a2 b1 down outside"), transport="clustershell", keep_open=True) as fleet:
        assert [node.status for node in fleet.survey()] == ["ok", "ok", "ok", "refused", "ok"]
        assert (site.folder / "commands").read_text().count("ClusterShell.Gateway") == 2
        fleet.call("trial.remember", {name: {"value": name} for name in ("a1", "a2", "b1")}, 60)
        fleet.close(["a2"])
        replies = fleet.call("trial.remember", {name: {"value": 2} for name in ("a1", "a2", "b1")}, 60)
    assert [reply["values"] for reply in replies.values()] == [["a1", 2], [2], ["b1", 2]]
    wait_until(lambda: not any(is_running(reply["pid"]) for reply in replies.values()))


def test_a_gateway_that_is_down_costs_only_its_own_nodes(site, topology):
    topology.write_text(f"[routes]\n{HERE}: gw1,down\ngw1: a1\ndown: b1\n")
    a1, b1 = survey(named(site, "a1 b1"), transport="clustershell")
    assert a1.status == "ok" and b1.status != "ok" and "gateway" in b1.detail + b1.fix


def test_more_nodes_than_the_fanout_go_in_batches(site, topology):
    topology.write_text(f"[routes]\n{HERE}: gw1\ngw1: a[1-3]\n")
    assert [node.status for node in survey(named(site, "a1 a2 a3"), transport="clustershell", fanout=2)] == ["ok"] * 3


def test_a_topology_for_another_controller_is_refused(site, topology):
    topology.write_text("[routes]\nelsewhere: gw1\ngw1: a1\n")
    with pytest.raises(InputError, match=f"must start at {HERE}"):
        survey(named(site, "a1"), transport="clustershell")
