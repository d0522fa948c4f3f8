"""In CI a real component that is missing is a failure, not a skip."""

import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    optional = item.get_closest_marker("shared_data") or hasattr(report, "wasxfail")
    if report.skipped and os.environ.get("FABRICCHECK_NO_SKIPS") and not optional:
        report.outcome, report.longrepr = "failed", f"skipped, which CI does not allow: {report.longrepr[-1]}"
    return report
