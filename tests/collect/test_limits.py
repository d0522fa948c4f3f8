"""Limits on the way slow a run and do not fail it."""

import os
import resource
import select
import signal
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import msgspec
import pytest

from fabriccheck.collect import pacing
from fabriccheck.collect.capacity import _open_files
from tests.collect.support import black_hole, fleet_of, survey, tcp_server
from tests.support.sshd import USER, public_key, running_sshd

LOW_LIMIT = """
import resource, sys
from tests.collect.support import fleet_of
import msgspec
from fabriccheck.collect.hosts import Host
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
with fleet_of(msgspec.json.decode(sys.stdin.read(), type=list[Host]), transport=sys.argv[1], keep_open=True) as fleet:
    print(fleet.capacity < 10, *{node.detail or node.status for node in fleet.survey()})
"""


@pytest.mark.parametrize("transport", ["paramiko", "ssh"])
def test_a_low_hard_limit_on_open_files(sshd, transport, pytestconfig):
    hosts = msgspec.json.encode([sshd.host(f"n{number}") for number in range(16)])
    words = [sys.executable, "-c", LOW_LIMIT, transport]
    assert subprocess.run(words, input=hosts, capture_output=True, cwd=pytestconfig.rootpath).stdout == b"True ok\n"


def test_a_low_soft_limit_is_raised_and_put_back():
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    low = (_open_files() + 20, usual[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, low)
    try:
        with fleet_of([f"n{number}" for number in range(100)], transport="local") as fleet:
            assert fleet.capacity == 100
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == low
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)


@pytest.mark.parametrize(("transport", "logins"), [("paramiko", 1), ("ssh", 8)])
def test_a_jump_host_that_takes_one_login_at_a_time(sshd, tmp_path, transport, logins):
    with running_sshd(tmp_path, "MaxStartups 1", f"AuthorizedKeysFile {sshd.key}.pub") as jump:
        jump.known_hosts.write_text(jump.known_hosts.read_text() + sshd.known_hosts.read_text())
        route = {"jump": f"{USER}@127.0.0.1:{jump.port}", "known_hosts": str(jump.known_hosts)}
        nodes = survey([sshd.host(f"n{number}", **route) for number in range(8)], transport=transport)
        assert [node.detail for node in nodes] == [None] * 8
        assert jump.logins() == logins


def test_a_gate_that_lets_two_connections_through(sshd, tmp_path):
    places, refused = threading.Semaphore(2), []

    def gate(outer):
        if not places.acquire(blocking=False):
            refused.append(outer)
            return
        try:
            with socket.create_connection(("127.0.0.1", sshd.port)) as inner:
                while data := (source := select.select([outer, inner], [], [])[0][0]).recv(65536):
                    (inner if source is outer else outer).sendall(data)
        finally:
            places.release()

    with tcp_server(gate) as port:
        (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {public_key(sshd.host_key)}\n")
        nodes = survey(
            [sshd.host(f"n{number}", port=port, known_hosts=str(tmp_path / "known")) for number in range(12)]
        )
    assert [node.detail for node in nodes] == [None] * 12 and refused


def test_nodes_that_are_off_give_up_their_places(sshd):
    with black_hole() as port, fleet_of([sshd.host("off", port=port), sshd.host("on")], fanout=1) as fleet:
        nodes = fleet.survey(lambda node: os.kill(os.getpid(), signal.SIGINT))
    assert [node.status for node in nodes] == ["interrupted", "ok"]


def test_a_node_that_is_slow_to_hang_up_is_not_tried_past_its_time(monkeypatch):
    clock = iter([100, 120, 200, 200.1])
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    pace = pacing.Pacing(64, 30)
    pace.started("slow")
    assert pace.dropped("slow") is None
    pace.started("quick")
    assert 0 < pace.dropped("quick") < 1
