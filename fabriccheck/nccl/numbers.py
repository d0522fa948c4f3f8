"""How C reads the numbers in NCCL's variables (misc/param.cc)."""

from __future__ import annotations

import re
from collections.abc import Mapping

_ANY_BASE = re.compile(r"[ \t\n\v\f\r]*([+-]?)(?:0[xX]([0-9a-fA-F]+)|(0[0-7]*)|([0-9]{1,30}))")
_DECIMAL = re.compile(r"[ \t\n\v\f\r]*([+-]?[0-9]{1,30})")


def atoi(text: str) -> int:
    found = _DECIMAL.match(text)
    return int(found[1]) if found else 0


def strtoll(text: str) -> int:
    """Base 0: "010" is 8, and text is 0."""
    found = _ANY_BASE.match(text)
    if not found:
        return 0
    sign, hexadecimal, octal, decimal = found.groups()
    return int(sign + (hexadecimal or octal or decimal), 16 if hexadecimal else 8 if octal else 10)


def parameter(env: Mapping[str, str], name: str, default: int) -> int:
    value = strtoll(env[name]) if env.get(name) else default
    return value if -(2**63) <= value < 2**63 else default
