"""`fabriccheck show`."""

from __future__ import annotations

from enum import Enum
from typing import Annotated

from typer import Argument

from fabriccheck.cli.options import Sources, with_sources


class View(str, Enum):
    gids = "gids"
    topo = "topo"
    matrix = "matrix"


@with_sources
def show(sources: Sources, view: Annotated[View, Argument(metavar="gids|topo|matrix", show_default=False)]) -> None:
    """Draw the GID tables, the GPU-NIC paths, or who can talk to whom.

    \b
    Examples:
      fabriccheck show gids -w gpu01     each port's table, with NCCL's pick marked
      fabriccheck show topo              this machine's GPUs and NICs
      fabriccheck show matrix --demo     the kinds of NIC, and each pair's pitfalls
    """
    from fabriccheck.cli.answers import answerable_report
    from fabriccheck.report import views
    from fabriccheck.report.screen import Screen

    draw = {View.gids: views.show_gids, View.topo: views.show_topology, View.matrix: views.show_matrix}[view]
    draw(answerable_report(sources), Screen())
