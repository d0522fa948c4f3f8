"""Slow down, rather than fail, when something on the way limits connections."""

from __future__ import annotations

import os
import time
from collections import Counter

YOUNG = 1.0  # seconds for which a login counts against the window, so that dead nodes can't hold it shut
_STRIKES = 4


class Pacing:
    """A dropped connection may be a busy jump host's doing or the node's own; only trying again tells which."""

    def __init__(self, fanout: int, timeout: float) -> None:
        self._fanout = self.window = fanout
        self._timeout = timeout
        self._started: dict[str, float] = {}  # logins and surveys under way, oldest first
        self._progress = 0.0  # when a node last answered
        self._first_try: dict[str, float] = {}
        self._drops: Counter[str] = Counter()
        self._strikes: Counter[str] = Counter()

    def room(self) -> int:
        """How many more may start now."""
        free = self._fanout - len(self._started)
        if self.window == self._fanout:
            return free
        recently = time.monotonic() - YOUNG
        return max(0, min(free, self.window - sum(start > recently for start in self._started.values())))

    def started(self, name: str) -> None:
        self._started[name] = time.monotonic()

    def finished(self, name: str, *, well: bool) -> None:
        if self._started.pop(name, None) is not None and well:
            self.window = min(self._fanout, self.window + 1)
            self._progress = time.monotonic()
            self._strikes.clear()

    def dropped(self, name: str) -> float | None:
        """Give the seconds to wait before the next try, or None to give up."""
        now = time.monotonic()
        self._strikes[name] += next(iter(self._started), name) == name  # no earlier login was in its way
        began = self._started.pop(name, now)
        self.window = max(1, self.window - 1)
        self._drops[name] += 1
        pause = min(0.1 * 2 ** min(self._drops[name], 3), self._timeout / 8) * (0.5 + os.urandom(1)[0] / 512)
        next_end = now + pause + (now - began)
        stalled = next_end - max(self._first_try.setdefault(name, began), self._progress)
        return None if self._strikes[name] >= _STRIKES or stalled > self._timeout else pause
