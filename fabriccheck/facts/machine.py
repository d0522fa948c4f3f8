"""The machine around the NICs: its PCI tree, kernel, GPU driver, and the context that the probe ran in."""

from __future__ import annotations

from fabriccheck.facts.record import Record


class PciDevice(Record, frozen=True):
    """A GPU, a NIC (network class or RDMA), a Data Direct function, or a bridge above one of them."""

    address: str  # 0000:1a:00.0
    parent: str | None = None  # the bridge above; None directly below a root complex
    vendor: int | None = None
    device: int | None = None
    class_code: int | None = None  # 24 bits
    subsystem_vendor: int | None = None
    subsystem_device: int | None = None
    driver: str | None = None
    numa: int | None = None  # -1 as the kernel gives it
    speed: float | None = None  # GT/s
    width: int | None = None
    max_speed: float | None = None
    max_width: int | None = None
    acs: int | None = None  # a bridge's ACS control word; 0 where it has no such capability
    iommu: str | None = None  # a GPU's or NIC's group type (identity, DMA, DMA-FQ, ...), or "off"
    physical_function: str | None = None  # of a virtual function
    switch_management: bool | None = None  # its VPD says SMDL=SW_MNG
    responding: bool = True  # False where config space reads as all ones
    model: str | None = None  # a GPU's name, from its driver


class System(Record, frozen=True):
    """Nothing here tells two like nodes apart."""

    vendor: str | None = None  # DMI
    product: str | None = None
    architecture: str | None = None
    kernel: str | None = None
    virtual: bool | None = None
    container: bool | None = None
    nvidia_driver: str | None = None  # its version; None where it is not loaded
    nvidia_open: bool | None = None  # the open kernel module
    # Names under memory_peers/; "nvidia_peermem" for /sys/module/nvidia_peermem/version;
    # "ib_register_peer_memory_client" for that kernel symbol, looked up on AMD nodes only.
    peer_memory: tuple[str, ...] | None = None
    dmabuf_kernel: bool | None = None  # CONFIG_DMABUF_MOVE_NOTIFY and CONFIG_PCI_P2PDMA; AMD nodes only


class Context(Record, frozen=True):
    """Who looked, and what NCCL would find in that user's place."""

    root: bool | None = None
    in_job: bool = False  # the probe ran where the job runs: under srun, or in its container
    home: str | None = None  # the login user's, also under sudo
    memlock: int | None = None  # the soft limit in bytes; -1 is unlimited
    env: tuple[tuple[str, str], ...] = ()  # the probe's own NCCL_* and RCCL_* variables, where they count
    # (path, text) of nccl.conf, rccl.conf and topology files that exist; the text is None if unreadable.
    files: tuple[tuple[str, str | None], ...] | None = None
    plugins: tuple[str, ...] | None = None  # real paths of the network plugins that NCCL would load
    nccl_version: str | None = None  # of the job's own library, where it can be found
