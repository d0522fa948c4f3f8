"""Opening a file that the user named."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader

from fabriccheck.errors import InputError
from fabriccheck.text import printable

STDIN = "-"


def input_name(path: str) -> str:
    return "standard input" if path == STDIN else printable(path)


@contextmanager
def open_input(path: str, kind: str) -> Iterator[BufferedReader]:
    """Yield a file, a pipe or standard input. `kind` says in messages what it should hold."""
    try:
        with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as file:
            yield file
    except OSError as error:
        folder = isinstance(error, IsADirectoryError)
        cause = "it is a folder. Name a file." if folder else f"{error.strerror}. Check the path and its permissions."
        raise InputError(f"cannot read the {kind} {input_name(path)}: {cause}") from error
