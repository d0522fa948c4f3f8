"""Storing once what many nodes have in common."""

from __future__ import annotations

from typing import Any

from fabriccheck.text import printable


class Pool:
    """Nodes hold a number in place of each value, and `items` has the values."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._numbers: dict[str, int] = {}

    def add(self, value: object) -> int:
        key = repr(value)
        if key not in self._numbers:
            self._numbers[key] = len(self.items)
            self.items.append(visible(value))
        return self._numbers[key]


def visible(value: object) -> Any:
    if isinstance(value, dict):
        return {visible(key): visible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [visible(item) for item in value]
    return printable(value) if isinstance(value, str) else value
