"""`fabriccheck diff`."""

from __future__ import annotations

import gc
import sys
from typing import Annotated

from typer import Argument, Exit, Option

from fabriccheck.cli.options import TableOrJson
from fabriccheck.errors import InputError


def diff(
    old: Annotated[str, Argument(metavar="OLD", help="A snapshot from `run --save`; - is standard input.")],
    new: Annotated[str, Argument(metavar="NEW", help="A later one.")],
    format: Annotated[TableOrJson, Option(help="How to write the answer.")] = TableOrJson.table,
) -> None:
    """Tell what changed between two snapshots.

    It exits 0 if nothing did, 1 on a difference and 2 on bad input.

    \b
    Examples:
      fabriccheck run -i hosts.yaml --save today.jsonl.gz
      fabriccheck diff last-week.jsonl.gz today.jsonl.gz
    """
    from fabriccheck.changes.compare import compare
    from fabriccheck.changes.output import comparison_json, show_comparison
    from fabriccheck.facts.storage import load_snapshots
    from fabriccheck.report.screen import Screen

    if old == new == "-":
        raise InputError("standard input can stand for only one of the two snapshots. Name a file for the other.")
    gc.disable()  # millions of records, none in a cycle
    comparison = compare(load_snapshots([old]), load_snapshots([new]))
    if format is TableOrJson.json:
        sys.stdout.write(comparison_json(comparison))
    else:
        show_comparison(comparison, Screen())
    raise Exit(int(comparison.differs))
