import json
from importlib.resources import files

import jsonschema
import pytest

from fabriccheck.audit.auditor import audit
from tests.support.cases import CASES
from tests.support.clusters import WITHOUT_VERBS, document_of, raised, snapshot_of_case
from tests.support.judge import faults_of

SCHEMA = json.loads((files("fabriccheck.report") / "schema.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_the_report_gives_the_known_answer(name):
    case = CASES[name]()
    report = audit(snapshot_of_case(case), WITHOUT_VERBS)
    document = document_of(report)
    assert faults_of(case, document, report.exit_code) == []
    jsonschema.validate(document, SCHEMA)
    if CASES[name].__module__.endswith("_faults"):
        assert set(raised(report)) == {*case.errors, *case.warnings}, "a consequence was reported beside its cause"
