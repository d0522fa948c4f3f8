"""The checks' own manual, for a terminal and as the reference page."""

from __future__ import annotations

from fabriccheck.checks.base import Check
from fabriccheck.checks.catalog import CHECKS
from fabriccheck.report.screen import STYLES, Screen

PREFACE = """\
# Checks

<!-- Written by `fabriccheck checks --markdown` from the checks' docstrings. Edit those, not this page. -->

`fabriccheck checks ID` prints the same text. The severity and remedy shown are the usual ones;
[how findings are judged](findings.md) says what moves them.
"""


def show_list(checks: list[Check], screen: Screen) -> None:
    rows = (((check.id, "bold"), (check.severity, STYLES[check.severity]), check.title) for check in checks)
    screen.table(("Check", "Usually", "Raised when"), rows)


def show_manual(check: Check, screen: Screen) -> None:
    screen.line((check.id, "bold"), f" (usual severity: {check.severity}; remedy: {check.remedy})")
    for paragraph in (check.title, *check.manual.split("\n\n")):
        screen.line()
        screen.paragraph(paragraph)


def as_markdown() -> str:
    rows = [f"| [{id}](#{id.replace('.', '')}) | {c.severity} | {c.remedy} | {c.title} |" for id, c in CHECKS.items()]
    table = ["| Check | Severity | Remedy | Raised when |", "|---|---|---|---|", *rows]
    sections = [f"## {id}\n\n{check.title}\n\n{check.manual}".replace("*", "\\*") for id, check in CHECKS.items()]
    return "\n\n".join([PREFACE.rstrip(), "\n".join(table), *sections]) + "\n"
