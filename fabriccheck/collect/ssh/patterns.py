"""OpenSSH's host patterns: `*`, `?` and a leading `!`. Brackets are plain characters."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterable
from functools import cache


def matches(name: str, patterns: Iterable[str]) -> bool:
    found = False
    for pattern in patterns:
        if _matcher(pattern.removeprefix("!"))(name):
            if pattern.startswith("!"):
                return False
            found = True
    return found


def is_literal(patterns: str) -> bool:
    return "*" not in patterns and "?" not in patterns and "!" not in patterns


@cache
def _matcher(pattern: str) -> Callable[[str], object]:
    return pattern.__eq__ if is_literal(pattern) else re.compile(fnmatch.translate(pattern.replace("[", "[[]"))).match
