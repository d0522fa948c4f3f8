"""`fabriccheck explain`."""

from __future__ import annotations

from enum import Enum
from typing import Annotated

import typer


class Format(str, Enum):
    table = "table"
    json = "json"


def explain(
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help="Logs, folders of them, or - for stdin.")],
    output_format: Annotated[Format, typer.Option("--format", help="How to write the answer.")] = Format.table,
) -> None:
    """Tell whether a failed job was the fabric's fault."""
    import msgspec

    from fabriccheck.triage.explanation import present
    from fabriccheck.triage.judging import judge
    from fabriccheck.triage.loading import load

    log = load(logs)
    explanation = present(log, *judge(log))
    if output_format is Format.json:
        typer.echo(msgspec.json.format(msgspec.json.encode(explanation)))
    else:
        from rich.console import Console

        from fabriccheck.triage.terminal import show

        show(explanation, Console())
