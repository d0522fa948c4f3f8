"""An anonymized snapshot gives the same findings, and holds none of the identifiers."""

import re

import msgspec
import pytest

from fabriccheck.audit.auditor import audit
from fabriccheck.facts.anonymize import anonymized
from tests.checks.generated import faulty_cluster
from tests.support.cases import CASES
from tests.support.clusters import WITHOUT_VERBS, snapshot_of_case

# Those that every cluster has. The first of 169.254.0.0/16 may stand for each other.
NO_IDENTIFIER = re.compile(r"0\.0\.0\.0|127\.0\.0\.1|::1?|fe80::|169\.254\..*")
BY_MAC = re.compile(r"enx[0-9a-f]+")


def places_of(finding):
    return [[BY_MAC.sub("enx", place) for place in places] for places in finding.where.values()]


def essence(snapshot):
    """The findings, with each node as its place in the snapshot."""
    report = audit(snapshot, WITHOUT_VERBS)
    place = {node.name: number for number, node in enumerate(snapshot.nodes)}
    findings = [
        (f.check, f.severity, f.remedy, f.releases, f.summary, [place[name] for name in f.nodes], places_of(f))
        for f in report.findings
    ]
    unchecked = [(entry.check, [place[name] for name in entry.nodes]) for entry in report.unchecked]
    return report.verdict, findings, unchecked, list(report.settings.common), report.settings.unset


def identifiers(snapshot):
    found = set()
    for node in snapshot.nodes:
        found.add(node.name)
        if facts := node.facts:
            found |= {facts.hostname, facts.boot_id, *(link.mac for link in facts.links)}
            found |= {text.partition("/")[0] for link in facts.links for text in link.addresses}
            found |= {text for route in facts.routes for text in (route.via, route.to.partition("/")[0])}
            found |= {device.guid for device in facts.devices}
            found |= {gid.address for device in facts.devices for port in device.ports for gid in port.gids}
    return {text for text in found if text and not NO_IDENTIFIER.fullmatch(text)}


@pytest.mark.parametrize("name", CASES)
def test_each_case_keeps_its_findings_and_loses_its_identifiers(name):
    snapshot = snapshot_of_case(CASES[name]())
    hidden = anonymized(snapshot)
    assert essence(hidden) == essence(snapshot)
    words = set(re.findall(r"[\w.:-]+", msgspec.json.encode(hidden).decode()))
    assert words & identifiers(snapshot) == set()


@pytest.mark.parametrize("seed", range(40))
def test_random_clusters_keep_their_findings(seed):
    snapshot = snapshot_of_case(faulty_cluster(seed))
    assert essence(anonymized(snapshot)) == essence(snapshot)
