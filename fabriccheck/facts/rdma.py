"""RDMA devices, from /sys/class/infiniband and libibverbs."""

from __future__ import annotations

from fabriccheck.facts.record import Record


class Gid(Record, frozen=True):
    """One filled slot of a GID table."""

    index: int
    address: str  # as inet_ntop writes it; an IPv4-mapped GID as the plain IPv4 address
    version: int | None = None  # of RoCE; InfiniBand reads as 1
    netdev: str | None = None


class Port(Record, frozen=True):
    number: int
    state: str | None = None  # ACTIVE, INIT, ARMED, DOWN, ACTIVE_DEFER
    physical: str | None = None  # LinkUp, Polling, Disabled, ...
    link_layer: str | None = None  # InfiniBand, Ethernet, Unknown
    gbps: float | None = None  # meaningless while the port is down
    lanes: str | None = None  # "4X NDR"
    netdev: str | None = None  # the port's own interface (a bond's for a bonded device); GIDs may name others
    lid: int | None = None
    sm_lid: int | None = None
    pkeys: tuple[int, ...] | None = None  # by index, without the empty tail; InfiniBand only
    gid_slots: int | None = None
    gids: tuple[Gid, ...] | None = None  # filled slots only, by index
    forced_tc: int | None = None  # a traffic class that the driver puts in place of the job's
    active_mtu: int | None = None  # bytes; only libibverbs knows it
    counters: dict[str, int] | None = None  # counters/ and hw_counters/, by file name


class Device(Record, frozen=True):
    name: str
    pci: str | None = None  # its PCI function; for a sub-function or Soft-RoCE, that of the parent
    node_type: str | None = None  # CA, RNIC (iWARP), unspecified (EFA)
    driver: str | None = None  # the RDMA driver: mlx5, bnxt_re, ionic, irdma, efa, rxe, ...
    driver_version: str | None = None  # only out-of-tree modules have one
    firmware: str | None = None
    model: str | None = None  # hca_type
    board: str | None = None  # board_id
    guid: str | None = None
    system_guid: str | None = None
    verbs_index: int | None = None  # N of uverbsN, which follows the order of registration
    verbs_abi: int | None = None
    accessible: bool | None = None  # /dev/infiniband/uverbsN is there, and this user may open it
    sub_function: bool = False
    ports: tuple[Port, ...] | None = None


class Verbs(Record, frozen=True):
    """What libibverbs itself answered."""

    via: str | None = None  # "pyverbs" or "libibverbs"; None where the library is not installed
    opened: tuple[str, ...] | None = None  # devices that opened, in the library's order
    messages: tuple[str, ...] = ()  # the library's warnings, and why a device did not open
    perftest: bool | None = None  # ib_write_bw is installed
