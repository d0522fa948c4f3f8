"""Each snapshot in snapshots/ is a test. README.md says how to add one."""

from pathlib import Path

import pytest

from fabriccheck.audit.auditor import audit
from fabriccheck.changes.compare import compare
from fabriccheck.facts.anonymize import NOTE
from fabriccheck.facts.storage import load_snapshots
from fabriccheck.report.formats import render
from fabriccheck.text import folded

SNAPSHOTS = sorted(path for path in (Path(__file__).parent / "snapshots").iterdir() if path.suffix != ".expected")

pytestmark = pytest.mark.parametrize("path", SNAPSHOTS, ids=lambda path: path.name)


def expected_faults(path):
    """With no such file, the cluster is healthy."""
    answer = path.with_name(path.name.partition(".")[0] + ".expected")
    lines = answer.read_text().splitlines() if answer.exists() else []
    return sorted(" ".join(line.split()) for line in lines if line.strip() and not line.startswith("#"))


def test_it_gives_the_right_findings(path):
    blamed = {}
    for finding in audit(load_snapshots([path])).findings:
        if finding.severity != "info":
            blamed.setdefault(f"{finding.severity} {finding.check}", set()).update(finding.nodes)
    assert sorted(f"{fault} {folded(sorted(nodes))}" for fault, nodes in blamed.items()) == expected_faults(path)


def test_it_is_anonymized(path):
    assert NOTE in (load_snapshots([path]).note or ""), "make it with `fabriccheck run --anonymize --save`"


def test_every_format_can_show_it(path):
    snapshot = load_snapshots([path])
    report = audit(snapshot)
    for format in ("table", "json", "html", "prometheus"):
        assert report.verdict in render(report, format).lower()
    assert not compare(snapshot, snapshot).differs
