"""How many nodes this process can hold open at once."""

from __future__ import annotations

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fabriccheck.collect.transport import Transport

_SPARE_FILES = 16  # for imports, name look-ups, jump hosts, and starting a child
_SPARE_TASKS = 64


@contextmanager
def room_for(nodes: int, transport: Transport) -> Iterator[int]:
    """Raise the open-files limit as far as is needed and allowed, and yield how many of the nodes then fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    taken = _open_files() + _SPARE_FILES
    wanted = taken + nodes * transport.files_per_node
    if _finite(soft) < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, _finite(hard)), hard))
    files = _finite(resource.getrlimit(resource.RLIMIT_NOFILE)[0]) - taken
    tasks = _finite(resource.getrlimit(resource.RLIMIT_NPROC)[0]) - _SPARE_TASKS
    fitting = min(files // transport.files_per_node, tasks // transport.tasks_per_node)
    try:
        yield max(1, nodes if transport.broadcast else min(nodes, fitting))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def _finite(limit: int) -> int:
    return 1 << 30 if limit == resource.RLIM_INFINITY else limit


def _open_files() -> int:
    try:
        return len(os.listdir("/dev/fd"))
    except OSError:
        return _SPARE_FILES
