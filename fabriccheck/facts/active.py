"""What `--active` measured. Other nodes are named only in fields called `peer`."""

from __future__ import annotations

from typing import Literal

from fabriccheck.facts.record import Record

# refused: the queue pair could not be connected. silent: even a small message was lost.
# large: the small one arrived, and the multi-packet one did not. corrupt: it arrived with other data.
Symptom = Literal["refused", "silent", "large", "corrupt"]

# port: it fails with ports that work. island: it works with some ports, but they all fail with the greater part.
# tie: nothing shows which side is at fault. pair: it fails with one port, and both work with others.
Blame = Literal["port", "island", "tie", "pair"]

Gap = Literal["no-tool", "no-partner", "lost", "interrupted", "trouble", "unsupported", "busy", "not-asked"]


class Setting(Record, frozen=True):
    """What NCCL would give a queue pair on this port."""

    gid_index: int
    traffic_class: int = 0
    service_level: int = 0
    pkey_index: int = 0
    cross_nic: int = 2


class PeerPort(Record, frozen=True):
    peer: str
    port: str  # "mlx5_0:1"
    rail: int


class Failure(Record, frozen=True):
    symptom: Symptom
    detail: str
    blame: Blame
    partner: PeerPort  # one of those that it failed with
    mtu: int
    across_rails: bool = False  # it works along its own rail
    passing_mtu: int | None = None  # the largest at which the multi-packet message arrives
    wired_to: PeerPort | None = None  # a port of the only rail that it reaches directly, if that is not its own


class Attempt(Record, frozen=True):
    """A port's fate while the whole job had one set of settings."""

    setting: Setting
    since: tuple[int, int, int]  # the first NCCL release that gives the job those settings
    recommended: bool = False  # else the job's own
    failure: Failure | None = None


class Untested(Record, frozen=True):
    gap: Gap
    detail: str | None = None


class Rate(Record, frozen=True):
    gbps: float  # in the slower direction, with the best of its partners
    median: float  # of like ports
    partner: PeerPort
    proven_partner: bool  # it was measured with a port that reaches the usual rate


class PortResults(Record, frozen=True):
    port: str
    attempts: tuple[Attempt, ...] = ()
    untested: Untested | None = None
    rate: Rate | None = None
    unrated: Untested | None = None


class ActiveResults(Record, frozen=True):
    """One node's part in an active test."""

    tool: str | None = None  # "pyverbs" or "perftest"
    ports: tuple[PortResults, ...] = ()
