"""Our route lookup against the kernel's, in a network namespace."""

import itertools
import json
import shutil
import subprocess
import sys

import msgspec
import pytest

from fabriccheck.facts.node import Facts
from fabriccheck.topology.addresses import covering, number, subnet_of
from fabriccheck.topology.routing import Routing

LINKS = """
link set lo up
link add va type veth peer name va2
link add vb type veth peer name vb2
addr add 10.2.0.1/24 dev va
addr add 10.2.1.1/24 dev vb
link set va up
link set va2 up
link set vb up
link set vb2 up
route add default via 10.2.0.254 dev va
"""
SETUPS = {
    "main only": "",
    "source rules": "route add default via 10.2.1.254 dev vb table 7\nrule add from 10.2.1.1 table 7",
    "oif rule": "route add 10.0.0.0/8 via 10.2.1.254 dev vb table 7\nrule add oif vb table 7",
    "to rule": "route add default via 10.2.1.254 dev vb table 7\nrule add to 10.9.0.0/16 table 7",
    "inverted": "route add default via 10.2.1.254 dev vb table 7\nrule add not from 10.2.0.1 table 7",
    "marked": "route add default via 10.2.1.254 dev vb table 7\nrule add fwmark 5 table 7",
    "metrics": "route add 10.0.0.0/8 via 10.2.1.253 dev vb metric 9\n"
    "route add 10.0.0.0/8 via 10.2.1.254 dev vb metric 3",
    "blackhole": "route add blackhole 10.9.0.0/16",
    "throw": "route add default via 10.2.1.254 dev vb table 7\nroute add throw 10.9.0.0/16 table 7\nrule add table 7",
    "prohibit rule": "rule add to 10.9.0.0/16 prohibit",
    "suppressed": "route add default via 10.2.1.254 dev vb table 7\nrule add pref 9 table 7\n"
    "rule add pref 8 table main suppress_prefixlength 0",
    "goto": "route add default via 10.2.1.254 dev vb table 7\nrule add pref 9 table 7\n"
    "rule add pref 8 to 10.9.0.0/16 goto 32766",
}
QUESTIONS = [
    (to, *origin)
    for to, origin in itertools.product(("10.9.0.5", "10.3.0.5"), (("10.2.0.1", "va"), ("10.2.1.1", "vb")))
]
INSIDE = """
import json, subprocess, sys
from fabriccheck.probe.survey import survey
setup, questions = json.load(sys.stdin)
subprocess.run(["ip", "-batch", "-"], input=setup, text=True, check=True)
asked = [["ip", "-j", "route", "get", to, "from", source, "oif", dev] for to, source, dev in questions]
answers = [json.loads(subprocess.run(words, capture_output=True).stdout or "[{}]")[0].get("gateway") for words in asked]
print(json.dumps([survey({"skip": ["verbs"]}), answers]))
"""


@pytest.mark.parametrize("name", SETUPS)
def test_the_kernel_finds_the_same_gateway(name):
    if not shutil.which("ip") or subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode:
        pytest.skip("needs iproute2 and user namespaces")
    request = json.dumps([LINKS + SETUPS[name] + "\n", QUESTIONS])
    done = subprocess.run(
        ["unshare", "-rn", sys.executable, "-c", INSIDE], input=request, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    surveyed, gateways = json.loads(done.stdout)
    facts = msgspec.convert(surveyed, Facts)
    routing = Routing(facts.routes, facts.rules, facts.links)
    found = [routing.lookup(number(to), number(source), dev) for to, source, dev in QUESTIONS]
    assert [route and route.via for route in found] == gateways


def test_the_families_stay_apart():
    assert not subnet_of("::/0").holds(number("10.0.0.1"))
    assert not subnet_of("0.0.0.0/0").holds(number("fd00::1"))
    assert subnet_of("::/0").holds(number("fd00::1"))


def test_the_covering_range_is_the_smallest():
    assert str(covering(map(subnet_of, ("10.2.0.5/24", "10.2.7.9/24")))) == "10.2.0.0/21"
    assert str(covering(map(subnet_of, ("fd5a:1:0:1::1/64", "fd5a:1:0:2::1/64")))) == "fd5a:1::/62"
