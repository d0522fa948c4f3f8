"""`fabriccheck checks`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option


def checks(
    id: Annotated[str, Argument(metavar="[ID]", help="A check's id, or a glob.", show_default=False)] = "*",
    markdown: Annotated[bool, Option("--markdown", help="Print the whole reference as Markdown.")] = False,
) -> None:
    """List the checks, or explain one.

    \b
    Examples:
      fabriccheck checks
      fabriccheck checks pcie.acs
    """
    from fabriccheck.checks.catalog import CHECKS, matches, require_known
    from fabriccheck.report import manual
    from fabriccheck.report.screen import Screen

    require_known([id], "checks")
    if markdown:
        print(manual.as_markdown(), end="")
    elif id in CHECKS:
        manual.show_manual(CHECKS[id], Screen())
    else:
        manual.show_list([check for check in CHECKS.values() if matches(check.id, [id])], Screen())
