"""Every check, in the order of the manual."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from importlib import import_module

from fabriccheck.checks.base import REGISTRY, Check
from fabriccheck.errors import InputError

AREAS = ("gid", "vendor", "hca", "rail", "pcie", "gpu", "port", "counters", "net", "qos", "verbs", "nccl", "active")

for _area in AREAS:
    import_module(f"fabriccheck.checks.{_area}")

CHECKS: dict[str, Check] = dict(sorted(REGISTRY.items(), key=lambda item: AREAS.index(item[0].partition(".")[0])))

# The probe's areas that serve only these checks.
PROBED_FOR = {"verbs": "verbs.*", "qos": "qos.*", "counters": "port.errors"}


def matches(check_id: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(check_id, glob) for glob in globs)


def needless_areas(skip: Iterable[str]) -> tuple[str, ...]:
    """What the probe can leave out when these checks are skipped."""
    globs = list(skip)
    served = {area: [id for id in CHECKS if fnmatchcase(id, glob)] for area, glob in PROBED_FOR.items()}
    return tuple(area for area, ids in served.items() if all(matches(id, globs) for id in ids))


def require_known(globs: Iterable[str], given_as: str) -> None:
    for glob in globs:
        if not any(fnmatchcase(id, glob) for id in CHECKS):
            from difflib import get_close_matches

            guess = "".join(f"Did you mean {id}? " for id in get_close_matches(glob, CHECKS, n=1))
            raise InputError(f"{given_as} {glob}: there is no such check. {guess}`fabriccheck checks` lists them.")
