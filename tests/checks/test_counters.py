import pytest
from msgspec.structs import replace

from fabriccheck.audit.auditor import audit
from fabriccheck.facts.counters import counters_of
from fabriccheck.facts.node import EarlierCounters
from tests.checks.editing import facts, on_nodes, only
from tests.support.clusters import WITHOUT_VERBS, raised, snapshot_of
from tests.support.machines import CX7, POLLARA, THOR2, cluster

HOUR, YEAR = 3600.0, 3.2e7


def with_counters(counters, uptime, card=CX7, everywhere=False):
    nodes = cluster(3, card, rails=2)
    for nic in [nic for node in nodes for nic in node.nics] if everywhere else nodes[1].nics[:1]:
        nic.counters = counters
    return on_nodes(snapshot_of(nodes), facts(uptime=uptime))


@pytest.mark.parametrize(
    ("counters", "card", "remedy"),
    [
        ({"link_downed": 40}, CX7, "node"),
        ({"local_ack_timeout_err": 500_000}, CX7, "fabric"),
        ({"to_retransmits": 500_000}, THOR2, "fabric"),
        ({"req_rx_pkt_seq_err": 500_000}, POLLARA, "fabric"),
    ],
)
def test_a_count_is_judged_against_uptime_and_peers(counters, card, remedy):
    finding = only(audit(with_counters(counters, HOUR, card), WITHOUT_VERBS), "port.errors")
    assert (finding.where, finding.remedy) == ({"gpu02": [f"{card.prefix}0:1"]}, remedy)
    assert raised(audit(with_counters(counters, YEAR, card), WITHOUT_VERBS)) == {}
    assert raised(audit(with_counters(counters, HOUR, card, everywhere=True), WITHOUT_VERBS)) == {}


@pytest.mark.parametrize(("now", "grew"), [(87, False), (89, True)])
def test_with_an_earlier_reading_only_growth_counts(now, grew):
    before, after = with_counters({"link_downed": 87}, HOUR), with_counters({"link_downed": now}, 2 * HOUR)
    nodes = [
        replace(new, earlier=EarlierCounters(HOUR, counters_of(old.facts)))
        for old, new in zip(before.nodes, after.nodes, strict=True)
    ]
    report = audit(replace(after, nodes=nodes), WITHOUT_VERBS)
    assert raised(report) == ({"port.errors": ["gpu02"]} if grew else {})
    assert not grew or "link_downed +2" in report.findings[0].evidence[0]
