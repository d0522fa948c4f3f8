import random

import pytest
from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from fabriccheck.collect.inventory.ranges import hosts_from_words, narrow
from fabriccheck.errors import InputError
from fabriccheck.facts.node import Node
from fabriccheck.text import folded


def names(*words):
    return [host.name for host in hosts_from_words(words)]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("z,gpu[5,1-2],a", "z gpu5 gpu1 gpu2 a"),
        ("gpu[08-10]-ib", "gpu08-ib gpu09-ib gpu10-ib"),
        ("gpu[9-10]", "gpu9 gpu10"),
        ("gpu[01-100/99]", "gpu01 gpu100"),
        ("r[1-2]n[1,3]", "r1n1 r1n3 r2n1 r2n3"),
        ("192.0.2.[1-2]", "192.0.2.1 192.0.2.2"),
        ("2001:db8::[1-2]", "2001:db8::1 2001:db8::2"),
        ("gpu[01:05:2],n[a:b]", "gpu01 gpu03 gpu05 na nb"),
        ("gpu[1-4]!gpu[2-3]", "gpu1 gpu4"),
        ("a1 a2\nb[1, 2], a1,", "a1 a2 b1 b2"),
        ("010,no,1e3,pod/worker-0", "010 no 1e3 pod/worker-0"),
    ],
)
def test_names_come_in_the_order_typed(word, expected):
    assert names(word) == expected.split()


def test_random_expressions_mean_what_they_do_to_clustershell():
    rng = random.Random(1)

    def brackets():
        width = rng.choice([1, 2, 3])
        spans = [(low := rng.randrange(12), low + rng.randrange(5)) for _ in range(rng.randint(1, 2))]
        return "[" + ",".join(f"{a:0{width}}-{b:0{width}}{rng.choice(['', '/2'])}" for a, b in spans) + "]"

    def pattern():
        return rng.choice([f"n{brackets()}", f"n{brackets()}.x", f"r{brackets()}n{brackets()}", "n3"])

    for _ in range(300):
        word = f"keep,{pattern()}" + "".join(rng.choice(",!^") + pattern() for _ in range(rng.randrange(3)))
        word += rng.choice(["", "&keep^n[1-9]"])
        found = names(word)
        assert set(found) == set(NodeSet(word, resolver=RESOLVER_NOGROUP)), word
        assert set(names(folded(found))) == set(found)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("root@gpu[1-1]:23", ("gpu1", "root", 23)),
        ("gpu[1:1]:23", ("gpu1", None, 23)),
        ("me@corp.example@gpu1", ("gpu1", "me@corp.example", None)),
        ("2001:db8::22", ("2001:db8::22", None, None)),
        ("[2001:db8::1]", ("2001:db8::1", None, None)),
        ("me@[fe80::1%eth0]:23", ("fe80::1%eth0", "me", 23)),
    ],
)
def test_user_and_port(word, expected):
    (host,) = hosts_from_words([word])
    assert (host.name, host.ssh.user, host.ssh.port) == expected


def test_ports_of_one_address_are_different_nodes():
    hosts = hosts_from_words(["localhost:2201", "localhost:2202", "[::1]:1,[::1]:2"])
    assert [(host.name, host.address, host.ssh.port) for host in hosts] == [
        ("localhost:2201", "localhost", 2201),
        ("localhost:2202", "localhost", 2202),
        ("[::1]:1", "::1", 1),
        ("[::1]:2", "::1", 2),
    ]
    assert narrow(hosts, ["localhost:2202"]) == [hosts[1]]


@pytest.mark.parametrize(
    "word",
    [
        *("", ",", "-oProxyCommand=x", "a;b", "$(id)", "`id`", "a|b", "a&b", "a>b", "gpu*", "a'b", "a\x1b", "a\0"),
        *("gpu[1-", "gpu1]", "gpu[]", "gpu[3-1]", "gpu[1-3/0]", "gpu[[1]]", "gpu[a-c]", "!a", "a!"),
        *("@group", "-l@a", "a@", "a:", "a:0", "a:65536", "a:b:c", "fe80::1%$(id)", "x" * 254, "u@a,v@a"),
    ],
)
def test_refused_words(word):
    with pytest.raises(InputError, match=r"^-w: ") as caught:
        hosts_from_words([word])
    assert str(caught.value).isprintable()


def test_narrowing_keeps_the_order_of_the_source():
    nodes = [Node(name) for name in ("gpu1", "gpu2", "gpu3")]
    assert narrow(nodes, ["gpu3", "root@gpu1"]) == [nodes[0], nodes[2]]
    with pytest.raises(InputError, match=r"has no gpu4, gpu5\. Choose from: gpu1, gpu2, gpu3"):
        narrow(nodes, ["gpu[3-5]"])
