"""One request to each of many nodes: who starts when, and who has run out of time."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from fabriccheck.collect.failures import Failure
from fabriccheck.collect.hosts import Host
from fabriccheck.collect.link import Event, Hello, Link, Reply
from fabriccheck.collect.pacing import YOUNG, Pacing
from fabriccheck.collect.sessions import Sessions
from fabriccheck.collect.transport import Transport

_LIKELY_DEAD = 1.5  # seconds


class Round:
    """`request` is given the seconds that the node has left. With no `timeout`, the login's clock keeps running."""

    def __init__(
        self,
        transport: Transport,
        sessions: Sessions,
        capacity: int,
        request: Callable[[Host, float], bytes],
        deliver: Callable[[Host, Reply | Failure], None],
        timeout: float | None,
    ) -> None:
        self._transport, self._sessions, self._capacity = transport, sessions, capacity
        self._request, self._deliver, self._timeout = request, deliver, timeout
        self._loop, self._login_timeout = transport.loop, transport.options.timeout
        self._pacing = Pacing(transport.fanout, self._login_timeout)
        self._queue: deque[Host] = deque()
        self._deadlines: dict[Link, float] = {}
        self.unanswered: dict[str, Host] = {}

    def run(self, hosts: Sequence[Host], stopped: Callable[[], bool]) -> None:
        self.unanswered = {host.name: host for host in hosts}
        self._sessions.on_event = self._on_event
        self._loop.later(0, self._tick)
        self._loop.turn()  # hear of the probes that have ended since the last round, to open them anew
        for host in self._transport.order(hosts):
            if link := self._sessions.links.get(host.name):
                self._ask(link, self._timeout or self._login_timeout)
            else:
                self._queue.append(host)
        try:
            while self.unanswered and not stopped():
                self._start_more()
                self._loop.turn()
        finally:
            for link in self._deadlines:
                self._sessions.close(link.host.name, patient=False)
            self._deadlines.clear()

    def _tick(self) -> None:
        """Logins age out of the pacing window without any event."""
        if self._sessions.on_event == self._on_event:
            self._loop.later(YOUNG / 4, self._tick)

    def _start_more(self) -> None:
        if not self._transport.broadcast:
            while self._queue and self._pacing.room() and self._make_room():
                self._start([self._queue.popleft()])
        elif self._queue and self._pacing.room() >= min(len(self._queue), self._pacing.window / 2):
            self._start([self._queue.popleft() for _ in range(min(len(self._queue), self._pacing.room()))])

    def _make_room(self) -> bool:
        if len(self._sessions.links) < self._capacity:
            return True
        idle = next((name for name, link in self._sessions.links.items() if link not in self._deadlines), None)
        if idle is not None:
            self._sessions.close(idle, patient=True)
        return idle is not None

    def _start(self, hosts: Sequence[Host]) -> None:
        for link in self._sessions.open(hosts):
            self._pacing.started(link.host.name)
            self._allow(link, self._login_timeout)
            self._loop.later(_LIKELY_DEAD, partial(self._step_aside, link))

    def _step_aside(self, link: Link) -> None:
        """A node that has not even taken the connection costs nothing, so a rack that is off holds nobody up."""
        if link in self._deadlines and link.waiting_for[0] == "unreachable":
            self._pacing.finished(link.host.name, well=False)

    def _allow(self, link: Link, seconds: float) -> None:
        self._deadlines[link] = deadline = time.monotonic() + seconds
        self._loop.later(seconds, partial(self._expire, link, deadline, seconds))

    def _expire(self, link: Link, deadline: float, seconds: float) -> None:
        if self._deadlines.get(link) == deadline:
            self._on_failure(link, link.overdue(seconds))

    def _ask(self, link: Link, seconds: float | None) -> None:
        if seconds is None:
            seconds = self._deadlines[link] - time.monotonic()
        else:
            self._pacing.finished(link.host.name, well=True)
            self._allow(link, seconds)
        self._sessions.ask(link, self._request(link.host, seconds))

    def _on_event(self, link: Link, event: Event) -> None:
        if isinstance(event, Failure):
            self._on_failure(link, event)
        elif isinstance(event, Hello):
            self._ask(link, self._timeout)
        else:
            del self._deadlines[link]
            if not self._transport.options.keep_open:
                self._sessions.close(link.host.name, patient=True)
            self._finish(link.host, event)

    def _on_failure(self, link: Link, cause: Failure) -> None:
        self._sessions.close(link.host.name, patient=False)
        if self._deadlines.pop(link, None) is None:
            return
        if cause.transient and (pause := self._pacing.dropped(link.host.name)) is not None:
            self._loop.later(pause, partial(self._queue.append, link.host))
        else:
            self._finish(link.host, cause)

    def _finish(self, host: Host, result: Reply | Failure) -> None:
        self._pacing.finished(host.name, well=isinstance(result, Reply))
        del self.unanswered[host.name]
        self._deliver(host, result)
