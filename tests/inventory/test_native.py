from datetime import date
from pathlib import Path

import pytest

from fabriccheck.collect.hosts import Host, SshSettings
from fabriccheck.collect.inventory.load import load_inventory
from fabriccheck.facts.job import Expectation, Job, Waiver

SAMPLE = str(Path(__file__).parent / "samples" / "inventory.yaml")
WAIVER = "hosts: [a]\nwaivers:\n  - "


def test_the_sample_keeps_its_meaning():
    inventory = load_inventory(SAMPLE)
    site = {"user": "root", "key": "/etc/fabriccheck/key", "known_hosts": "/etc/fabriccheck/known_hosts"}
    behind = {**site, "jump": "bastion.example", "accept_new_host_keys": True}
    assert inventory.hosts == [
        Host("gpu01", None, SshSettings(port=22, **site), ("",)),
        Host("gpu02", None, SshSettings(port=22, **site), ("",)),
        Host("gpu65", "192.0.2.65", SshSettings(port=2222, **behind), ("", "infiniband")),
        Host("ib1", None, SshSettings(port=22, **behind), ("infiniband",)),
        Host("ib2", None, SshSettings(port=22, **behind), ("infiniband",)),
    ]
    everywhere = Expectation(gpus=8, gbps=400)
    assert inventory.jobs == {
        "": Job("2.20", {"NCCL_IB_TC": "106"}, (everywhere,)),
        "infiniband": Job(
            "2.21+",
            {"NCCL_IB_TC": "106", "NCCL_IB_HCA": "=mlx5_0:1,mlx5_1:1"},
            (everywhere, Expectation(("ib1",), ("mlx5_[0-1]",), ports=2, firmware=("28.43.*",))),
            (Waiver("port.rate", "A new cable is on order", date(2027, 3, 31), ("ib2",)),),
        ),
    }


def test_a_chosen_group_keeps_what_the_others_said_of_its_hosts():
    inventory = load_inventory(SAMPLE, ["infiniband"])
    assert list(inventory.jobs) == ["infiniband"]
    assert [(host.name, host.address, host.groups) for host in inventory.hosts] == [
        ("gpu65", "192.0.2.65", ("infiniband",)),
        ("ib1", None, ("infiniband",)),
        ("ib2", None, ("infiniband",)),
    ]


def test_only_groups_with_hosts_are_jobs(read):
    assert list(read("groups:\n  a: [x]\n  spare:\n    hosts:\n    # - y\n").jobs) == ["a"]


def test_the_first_group_of_a_host_gives_its_login(read):
    inventory = read("groups:\n  a: {hosts: [x], ssh: {user: one}}\n  b: {hosts: [x], ssh: {user: two, port: 23}}")
    assert inventory.hosts == [Host("x", None, SshSettings("one", 23), ("a", "b"))]


def test_scalars_stay_as_typed(read):
    typed = ["010", "no", "1e3", "null", "0x1F", "1_000", "2027-01-01", "1.10"]
    inventory = read(f"hosts: [{', '.join(typed)}]\nenv: {{A: 010, B: yes, C: 1.0, D: '', E: ^docker0}}")
    assert [host.name for host in inventory.hosts] == typed
    assert inventory.jobs[""].env == {"A": "010", "B": "yes", "C": "1.0", "D": "", "E": "^docker0"}


def test_paths_start_at_the_inventory_or_at_home(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/admin")
    ssh = read("ssh: {key: keys/id, known_hosts: ~/known, config: /etc/c}\nhosts: a").hosts[0].ssh
    assert (ssh.key, ssh.known_hosts, ssh.config) == (f"{tmp_path}/keys/id", "/home/admin/known", "/etc/c")


def test_anchors_and_merge_keys(read):
    inventory = read(
        "x-one: &one {user: one, port: 1}\nx-two: &two {user: two, port: 2, jump: j}\n"
        "hosts:\n  - {port: 3, <<: [*one, *two], name: a}\n  - {name: b, ssh: *two}\n"
    )
    assert [host.ssh for host in inventory.hosts] == [SshSettings("one", 3, jump="j"), SshSettings("two", 2, jump="j")]


@pytest.mark.parametrize("rate", ["400", "400.0", "400G", "400 Gb/s", "400Gbps"])
def test_rates(read, rate):
    assert read(f"hosts: a\nexpect:\n  rate: {rate}").jobs[""].expect == (Expectation(gbps=400),)


@pytest.mark.parametrize("day", ["2027-03-01", "'2027-3-1'", "2027/03/01", "2027-03-01T00:00:00Z"])
def test_a_waiver_of_several_checks_and_nodes(read, day):
    job = read(WAIVER + f"{{check: [gid.*, net.mtu], nodes: 'n[1-2]', reason: r, expires: {day}}}").jobs[""]
    assert job.waivers == tuple(Waiver(check, "r", date(2027, 3, 1), ("n1", "n2")) for check in ("gid.*", "net.mtu"))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("ssh: {}\nhost: [a]", 2, "unknown key 'host' in the inventory. Did you mean 'hosts'?"),
        ("group:\n  ib: {hosts: [a]}", 1, "Did you mean 'groups'?"),
        ("Hosts: [a]", 1, "Did you mean 'hosts'?"),
        ("hosts: [a]\nssh:\n  usr: x", 3, "Did you mean 'user'?"),
        ("ssh:\n  user: x\n  hosts: [a]", 3, "unknown key 'hosts' in ssh"),
        ("hosts:\n  - name: a\n    adress: b", 3, "Did you mean 'address'?"),
        ("groups:\n  g:\n    hosts: [a]\n    zzz: 1", 4, "Choose from: hosts, ssh, nccl_version"),
        ("hosts: [a]\nenv: {}\nhosts: [b]", 3, "duplicate key 'hosts': it is already on line 1"),
        ("hosts:\n  - gpu[1-4]\n  - b\n  - gpu3", 4, "duplicate host 'gpu3': it is already listed on line 2"),
        ("- {name: a, port: 1}\n- {name: a, port: 2}", 2, "duplicate host 'a'"),
        ("hosts: [{name: a, address: b}]\ngroups:\n  g: [{name: a, address: c}]", 3, "another address on line 1"),
        ("hosts:\n  - {address: a}", 2, "no 'name'"),
        ("hosts:\n  - {name: 'a[1-2]', address: b}", 2, "cannot share one address"),
        ("hosts:\n  - [a]", 2, "must be a single value"),
        ("hosts:\n  - a\n    b", 2, "'a b' is not a host name"),
        ("hosts:\n  - {name: a, address: -oProxyCommand=x}", 2, "not a host name"),
        ("hosts: [a]\nssh: {user: -l}", 2, "not a user name"),
        ("hosts: [a]\nssh: {jump: '-oX=y'}", 2, "not a jump host"),
        ("hosts: [a]\nssh: {port: 70000}", 2, "not a port"),
        ("hosts: [a]\nssh: {accept_new_host_keys: maybe}", 2, "neither true nor false"),
        ("hosts: [a]\nssh: root", 2, "ssh must be a mapping"),
        ("hosts: [a]\nnccl_version: latest", 2, "Write 2.21, 2.21.5 or 2.21+"),
        ("hosts: [a]\nenv:\n  A B: 1", 3, "not a variable's name"),
        ("hosts: [a]\nenv: {NCCL_IB_HCA: mlx5_0,mlx5_1}", 2, "has commas"),
        ("hosts: [a]\nexpect: {gpus: eight}", 2, "Write a count"),
        ("hosts: [a]\nexpect: {rate: 50 GB/s}", 2, "in Gb/s"),
        ("hosts: [a]\nexpect: {fabric: []}", 2, "fabric is empty"),
        ("hosts: [a]\nexpect: {hosts: b, gpus: 8}", 2, "applies to no listed host"),
        (WAIVER + "{check: x, expires: 2027-01-01}", 3, "lacks 'reason'"),
        (WAIVER + "{check: x, reason: r}", 3, "lacks 'expires'"),
        (WAIVER + "{check: x, reason: r, expires: 01/02/2027}", 3, "YYYY-MM-DD"),
        (WAIVER + "{check: x, reason: r, expires: 2027-02-30}", 3, "there is no day"),
        (WAIVER + "{check: x, reason: r, expires: 2027-01-01, hosts: []}", 3, "hosts is empty"),
        ("groups:\n  g: {env: {A: b}}", 2, "has no 'hosts'"),
        ("groups:\n  '': [a]", 2, "cannot be a group's name"),
        ("env: {}\nhosts: [gpu[01-64]]", 2, "put a range in quotes"),
        ("hosts:\n\t- a", 2, "not tabs"),
        ("```yaml\nhosts: [a]\n```", 1, "Markdown fence"),
        ("hosts:\n  - a\n - b", 3, "not valid YAML"),
        ("hosts: [a,\n  b\n", 2, "that starts on line 1"),
        ("hosts:\n  - a\x1b[2J", 2, r"character '\x1b'"),
        ("hosts: [a]\n---\nhosts: [b]", 3, "second YAML document"),
        ("hosts: !include more.yaml", 1, "tag '!include'"),
        ("hosts: &x [*x]", 1, "no finished anchor"),
        ("just some words", 1, "expected a YAML list"),
    ],
)
def test_a_fault_is_named_with_its_line(refusal, text, line, words):
    message = refusal(text, "hosts.yaml")
    assert message.startswith(f"hosts.yaml, line {line}: ")
    assert words in message


def test_an_unknown_group(refusal):
    assert "no group 'roc'. Did you mean 'roce'?" in refusal("groups: {roce: [a]}", groups=["roc"])
