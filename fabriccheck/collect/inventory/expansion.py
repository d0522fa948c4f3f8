"""Host ranges, as Slurm, pdsh, ClusterShell and Ansible write them.

ClusterShell's NodeSet would sort the names, expand a range before its size can be refused, and reject Slurm's [01-100].
"""

from __future__ import annotations

import itertools
import re
import string

from fabriccheck.collect.inventory import limits
from fabriccheck.collect.inventory.source import Place, quoted

BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_NUMBERS = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?:/(\d{1,18}))?)?", re.ASCII)
_ANSIBLE_NUMBERS = re.compile(r"(\d{0,18}):(\d{1,18})(?::(\d{1,18}))?", re.ASCII)
_ANSIBLE_LETTERS = re.compile(r"([a-zA-Z]):([a-zA-Z])(?::(\d{1,18}))?", re.ASCII)


def expand(pattern: str, place: Place) -> list[str]:
    """Write out rack[1-2]-gpu[01-04,07] or gpu[01:64], in the order typed."""
    parts = BRACKETS.split(pattern)  # text and the insides of brackets, in turns
    literal = "".join(parts[::2])
    if "[" in literal or "]" in literal:
        raise place.error(f"the brackets of {quoted(pattern)} do not pair up. Write a range as gpu[01-64].")
    count, length = 1, 0
    choices = []
    for position, part in enumerate(parts):
        choices.append(_choices(part, limits.MAX_HOSTS // count, pattern, place) if position % 2 else [part])
        count *= len(choices[-1])
        length += max(map(len, choices[-1]))
        if length > limits.MAX_NAME_LENGTH:
            raise place.error(
                f"{quoted(pattern)} is longer than a name's limit of {limits.MAX_NAME_LENGTH} characters."
            )
    place.source.names_expanded += count
    if place.source.names_expanded > limits.MAX_NAMES:
        raise place.error(f"hosts are named more than {limits.MAX_NAMES:,} times, which is the limit. List fewer.")
    return ["".join(choice) for choice in itertools.product(*choices)]


def _choices(inside: str, room: int, pattern: str, place: Place) -> list[str]:
    choices: list[str] = []
    for item in inside.split(","):
        steps, width = _steps(item.strip())
        if not steps:
            raise place.error(
                f"{quoted(item)} in {quoted(pattern)} is not a range. Write it from low to high, as in gpu[01-64,70]."
            )
        if len(choices) + len(steps) > room:
            raise place.error(
                f"{quoted(pattern)} names more than {limits.MAX_HOSTS:,} hosts, which is the limit. Check its bounds."
            )
        choices += (string.ascii_letters[n] if width is None else str(n).zfill(width) for n in steps)
    return choices


def _steps(item: str) -> tuple[range, int | None]:
    """Return the values, none if the item is malformed, and their width, None for letters."""
    width = None
    if match := _NUMBERS.fullmatch(item) or _ANSIBLE_NUMBERS.fullmatch(item):
        first, last, width = int(match[1] or 0), int(match[2] or match[1]), len(match[1])
    elif match := _ANSIBLE_LETTERS.fullmatch(item):
        first, last = string.ascii_letters.index(match[1]), string.ascii_letters.index(match[2])
    else:
        return range(0), None
    step = int(match[3] or 1)
    return range(first, last + 1, step) if step else range(0), width
