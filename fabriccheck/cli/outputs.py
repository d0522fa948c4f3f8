"""What several commands write: a file, or a remark on stderr."""

from __future__ import annotations

import sys

from fabriccheck.cli.options import Sources
from fabriccheck.files import atomic_write, require_apart, require_writable
from fabriccheck.text import printable


def require_outputs(sources: Sources, *paths: str | None) -> None:
    """Fail before any node is visited, if one of the paths that were given cannot or must not be written."""
    given = [path for path in paths if path is not None]
    require_apart(given, sources.files)
    for path in given:
        require_writable(path)


def write_text(path: str, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def say(text: str) -> None:
    print(printable(f"fabriccheck: {text}"), file=sys.stderr)
