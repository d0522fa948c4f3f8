"""What a transport is, and which ones there are."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from typing import Protocol

from fabriccheck.collect.failures import NodeError, failure
from fabriccheck.collect.hosts import Host
from fabriccheck.collect.link import Link
from fabriccheck.collect.loop import Loop
from fabriccheck.collect.options import CollectOptions
from fabriccheck.errors import InputError

TRANSPORTS = {
    "paramiko": "fabriccheck.collect.ssh.transport:ParamikoTransport",
    "ssh": "fabriccheck.collect.openssh:OpenSshTransport",
    "clustershell": "fabriccheck.collect.clustershell:ClusterShellTransport",
    "command": "fabriccheck.collect.command:CommandTransport",
    "srun": "fabriccheck.collect.srun:SrunTransport",
    "local": "fabriccheck.collect.local:LocalTransport",
}
_PLAIN_WORD = re.compile(r"\w[\w.:%@/+=-]*|::[\w.:%]*")


class Stream(Protocol):
    """The way to the stdin of one node, or of several. Neither method may block."""

    def send(self, data: bytes) -> None: ...

    def close(self, *, patient: bool) -> None:
        """Give the other end EOF. If `patient`, it has answered and may take a moment to exit by itself."""


class Streams(list[Stream]):
    """Several streams as one."""

    def send(self, data: bytes) -> None:
        for stream in self:
            stream.send(data)

    def close(self, *, patient: bool) -> None:
        for stream in self:
            stream.close(patient=patient)


class Transport(ABC):
    """Starts `bundle.launch_words` on nodes. Its constructor raises InputError for options that can't work."""

    broadcast = False  # one stream carries up to `fanout` nodes, and each of them reads all that is sent
    files_per_node = 3  # descriptors that an open node takes here
    tasks_per_node = 1  # processes and threads, likewise
    own_env = False  # the NCCL variables that the probe inherits are the job's
    in_job = False  # the probe runs under the job's own limits

    def __init__(self, hosts: Sequence[Host], options: CollectOptions, loop: Loop) -> None:
        self.options = options
        self.loop = loop
        self.fanout = options.fanout
        self.prepare(hosts)

    @abstractmethod
    def prepare(self, hosts: Sequence[Host]) -> None:
        """Check the options and read what all the nodes share, before any connection."""

    def order(self, hosts: Sequence[Host]) -> Sequence[Host]:
        """The order in which to start on the hosts."""
        return hosts

    @abstractmethod
    def open(self, links: Sequence[Link]) -> Stream:
        """Start on these nodes (one, unless `broadcast`) without blocking, and pass their output to their links.

        May raise NodeError.
        """

    @abstractmethod
    def close(self) -> None:
        """Every stream has been closed; see that nothing is left running."""


def make_transport(hosts: Sequence[Host], options: CollectOptions, loop: Loop) -> Transport:
    if "{host}" in options.transport:
        raise InputError("--transport takes a name. A template goes with --command.")
    if options.transport not in TRANSPORTS:
        raise InputError(f"there is no transport {options.transport!r}. Choose one of {', '.join(TRANSPORTS)}.")
    module, _, name = TRANSPORTS[options.transport].partition(":")
    kind: type[Transport] = getattr(import_module(module), name)
    return kind(hosts, options, loop)


def plain_word(word: str) -> str:
    """Refuse a name that could be read as an option, or by a shell that the site's own set-up puts in the way."""
    if not _PLAIN_WORD.fullmatch(word):
        raise NodeError(failure("bad-name", f"{word!r} could be taken for an option or for shell syntax"))
    return word


def destination(host: Host) -> str:
    return plain_word(host.address or host.name)
