"""What needs no browser."""

import html
import re

import pytest

from fabriccheck.audit.auditor import audit
from fabriccheck.report.html.page import render_html
from tests.support.cases import CASES
from tests.support.clusters import WITHOUT_VERBS, snapshot_of_case
from tests.support.command import fabriccheck


@pytest.mark.parametrize("name", list(CASES)[::2])
def test_a_case_has_its_findings_on_the_page(name):
    report = audit(snapshot_of_case(CASES[name]()), WITHOUT_VERBS)
    text = html.unescape(render_html(report).partition('<script id="data"')[0])
    assert f"<strong>{report.verdict.upper()}</strong>" in text
    for finding in report.findings:
        assert finding.summary in text
        assert finding.fix.split("\n")[0].replace("`", "") in re.sub("</?code>", "", text)


def test_the_page_reads_the_same_whatever_the_locale():
    done = fabriccheck("run", "--demo", "--format", "html", env={"PYTHONIOENCODING": "latin-1"}, text=False)
    assert done.returncode == 1
    assert "✕" in html.unescape(done.stdout.decode("utf-8"))
