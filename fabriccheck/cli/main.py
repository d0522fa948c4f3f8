"""The entry point. It keeps tracebacks from users, and the prolog from paying for the command line's imports."""

from __future__ import annotations

import os
import sys

from fabriccheck.errors import InputError
from fabriccheck.text import printable

BAD_INPUT, OUR_BUG, INTERRUPTED, BROKEN_PIPE = 2, 4, 130, 141


def main() -> None:
    if sys.argv[1:2] == ["prolog"]:
        from fabriccheck.cli.prolog import prolog_main

        sys.exit(prolog_main(sys.argv[2:]))
    try:
        _run()
    except InputError as error:
        _fail(BAD_INPUT, str(error))
    except KeyboardInterrupt:
        _fail(INTERRUPTED, "interrupted")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        sys.exit(BROKEN_PIPE)
    except Exception as error:
        if os.environ.get("FABRICCHECK_DEBUG"):
            raise
        _fail(OUR_BUG, f"internal error: {error!r}\nPlease report it. FABRICCHECK_DEBUG=1 shows the traceback.")


def _run() -> None:
    from fabriccheck.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="fabriccheck")
    finally:
        sys.stdout.flush()


def _fail(code: int, message: str) -> None:
    print("fabriccheck:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(code)
