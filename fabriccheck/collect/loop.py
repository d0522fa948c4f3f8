"""One thread's events: ready files, timers, and calls posted by other threads."""

from __future__ import annotations

import heapq
import itertools
import selectors
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

Callback = Callable[[], object]


class Loop:
    """The little that is needed of asyncio, whose import a prolog can't afford."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._posted: deque[Callback] = deque()
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()
        self._bell, self._button = socket.socketpair()
        self._button.setblocking(False)
        self.watch(self._bell.fileno(), lambda: self._bell.recv(65536))

    def watch(self, descriptor: int, callback: Callback, *, writing: bool = False) -> None:
        self._selector.register(descriptor, selectors.EVENT_WRITE if writing else selectors.EVENT_READ, callback)

    def forget(self, descriptor: int) -> None:
        with suppress(KeyError):
            self._selector.unregister(descriptor)

    def later(self, seconds: float, callback: Callback) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), callback))

    def post(self, callback: Callback) -> None:
        """The only method that other threads and signal handlers may call."""
        self._posted.append(callback)
        with suppress(OSError):  # the bell is ringing already, or the loop has closed
            self._button.send(b".")

    def turn(self) -> None:
        """Wait until something happens, and handle it. Timers come last, so that an answer beats its deadline."""
        wait = max(0.0, self._timers[0][0] - time.monotonic()) if self._timers else None
        ready = self._selector.select(wait)
        now = time.monotonic()
        for key, _ in ready:
            if self._selector.get_map().get(key.fd) is key:
                key.data()
        while self._posted:
            self._posted.popleft()()
        while self._timers and self._timers[0][0] <= now:
            heapq.heappop(self._timers)[2]()

    def close(self) -> None:
        self._selector.close()
        self._bell.close()
        self._button.close()
