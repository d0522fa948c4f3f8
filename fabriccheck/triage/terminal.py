"""An explanation for people."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from fabriccheck.text import folded, listed, printable
from fabriccheck.triage.explanation import Explanation

_HEADLINES = {
    "fabric": ("The fabric", "bold red"),
    "not-fabric": ("Not the fabric", "bold cyan"),
    "undetermined": ("Undetermined", "bold yellow"),
    "no-failure": ("No failure", "bold green"),
}


def show(explanation: Explanation, console: Console) -> None:
    headline, style = _HEADLINES[explanation.verdict]
    console.print(Text(headline + (f": {explanation.cause}" if explanation.cause else ""), style))
    console.print(Text(printable(explanation.summary)), soft_wrap=not console.is_terminal)
    suspects = {"hosts": explanation.hosts, "ranks": list(map(str, explanation.ranks))}
    sections = {
        "Suspects": [f"{title}: {listed(names, 16)}" for title, names in suspects.items() if names],
        "Evidence": [f"{line.file}:{line.line}: {line.text}" for line in explanation.evidence],
        "In the cluster": [
            *(
                f"{end.address} is {end.node}, {', '.join(filter(None, (end.port, end.interface)))}"
                for end in explanation.endpoints
            ),
            *(f"{found.check} on {folded(found.nodes)}: {found.summary}" for found in explanation.findings),
        ],
        "Next": [f"{number}. {step}" for number, step in enumerate(explanation.next, 1)],
        "Also": explanation.notes,
    }
    for title, lines in sections.items():
        if lines:
            console.print(Text(f"\n{title}", "bold"))
        for line in lines:  # unwrapped, so that commands and log lines can be copied
            console.print(Text(f"  {printable(line)}"), soft_wrap=True)
