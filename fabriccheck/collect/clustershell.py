"""The clustershell transport: ClusterShell's engine, through the gateways of its topology.conf if there is one."""

from __future__ import annotations

import shlex
import socket
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from fabriccheck.collect.clustershell_relay import Batch, load_topology
from fabriccheck.collect.diagnose import last_words
from fabriccheck.collect.failures import NodeError, failure
from fabriccheck.collect.hosts import Host, SshSettings
from fabriccheck.collect.link import Link
from fabriccheck.collect.openssh import OpenSshTransport
from fabriccheck.collect.transport import Stream, Streams, destination
from fabriccheck.errors import InputError

_RELAY = "from fabriccheck.collect.clustershell_relay import main; main()"
_GATEWAY_FIX = "Check that `clush -w NODE true` works from here, and that the gateways have ClusterShell for python3."


class ClusterShellTransport(OpenSshTransport):
    """A gateway passes stdin only to its newest command, so each batch of nodes has a relay process of its own."""

    broadcast = True

    def prepare(self, hosts: Sequence[Host]) -> None:
        super().prepare(hosts)
        try:
            topology = load_topology()
        except Exception as error:  # its reader raises errors of many families
            here = socket.gethostname().partition(".")[0]
            raise InputError(f"ClusterShell's topology.conf: {error}. Its routes must start at {here}.") from error
        branches = [group for group in topology.root.children() if group.children()] if topology else []
        self._gateways = {node: str(group.nodeset) for group in branches for node in _nodes_below(group)}
        self.fanout *= max(1, sum(len(group.nodeset) for group in branches))

    def order(self, hosts: Sequence[Host]) -> Sequence[Host]:
        """Neighbours share a gateway, so mix them."""
        return sorted(hosts, key=lambda host: zlib.crc32(host.name.encode()))

    def open(self, links: Sequence[Link]) -> Stream:
        # One command has one set of ssh options, visits an address once, and fails whole with a gateway.
        batches: defaultdict[tuple[SshSettings, str | None, int], dict[str, Link]] = defaultdict(dict)
        seen: Counter[tuple[SshSettings, str]] = Counter()
        for link in links:
            with _failing([link]):
                settings, address = link.host.ssh, destination(link.host)
                seen[settings, address] += 1
                batches[settings, self._gateways.get(address), seen[settings, address]][address] = link
        relays = Streams()
        for (settings, gateways, _), batch in batches.items():
            with _failing(batch.values()):
                relays.append(self._start_relay(settings, gateways, batch))
        return relays

    def _start_relay(self, settings: SshSettings, gateways: str | None, links: dict[str, Link]) -> Stream:
        batch = Batch(list(links), self.line, shlex.join(self.words_for(settings)), tree=gateways is not None)
        # The relay finds its modules where we found ours, and not in the current folder.
        start = f"import sys; sys.path[:] = {sys.path!r}; {_RELAY}"
        relay = self.spawn([sys.executable, "-c", start], _Sorter(list(links.values()), gateways))
        relay.send(msgspec.json.encode(batch) + b"\n")
        return relay


def _nodes_below(group: Any) -> Iterator[str]:
    for child in group.children():
        yield from child.nodeset
        yield from _nodes_below(child)


@contextmanager
def _failing(links: Iterable[Link]) -> Iterator[None]:
    try:
        yield
    except NodeError as error:
        for link in links:
            link.fail(error.failure)


class _Sorter:
    """Hands each line of a relay to the link that it names."""

    def __init__(self, links: Sequence[Link], gateways: str | None) -> None:
        self._links, self._gateways = links, gateways
        self._unfinished = self._complaint = b""

    def received(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in lines:
            number, kind, text = line.split(b" ", 2)
            link = self._links[int(number)]
            if kind == b"stdout":
                link.received(text + b"\n")
            elif kind == b"stderr":
                link.complained(text + b"\n")
            elif kind == b"status":
                link.ended(int(text), _GATEWAY_FIX if self._gateways else None)
            else:
                link.fail(failure("oversized", "it printed without end"))

    def complained(self, data: bytes) -> None:
        self._complaint = data

    def ended(self, status: int | None, fix: str | None = None) -> None:
        who = f"the gateway {self._gateways}" if self._gateways else "ClusterShell"
        said = last_words(self._complaint.decode(errors="replace"))
        for link in self._links:
            link.fail(failure("launch-failed", f"{who} failed: {said or 'it ended early'}", _GATEWAY_FIX))
