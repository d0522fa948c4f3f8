"""Whom to visit, and how to log in."""

from __future__ import annotations

import msgspec

from fabriccheck.facts.job import Job


class SshSettings(msgspec.Struct, frozen=True):
    """`None` leaves the choice to ~/.ssh/config."""

    user: str | None = None
    port: int | None = None
    key: str | None = None
    known_hosts: str | None = None
    config: str | None = None  # in place of ~/.ssh/config
    jump: str | None = None  # as for ssh -J
    accept_new_host_keys: bool = False


class Host(msgspec.Struct, frozen=True):
    name: str
    address: str | None = None  # where to connect, if not to the name
    ssh: SshSettings = SshSettings()
    groups: tuple[str, ...] = ()


class Inventory(msgspec.Struct, frozen=True):
    hosts: list[Host]  # each once, however many groups list it
    jobs: dict[str, Job] = msgspec.field(default_factory=dict)
