"""What RCCL looks for in the kernel before it uses GPUDirect."""

import os

from .kernel import known

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .kernel import Record

PEER_SYMBOL = "ib_register_peer_memory_client"
DMABUF_OPTIONS = {b"CONFIG_DMABUF_MOVE_NOTIFY=y", b"CONFIG_PCI_P2PDMA=y"}


def kernel_support(root: str, release: str, peers: "list[str]") -> "Record":
    # The symbol table takes the kernel a tenth of a second to print, so it is the last resort, as in RCCL.
    symbol = "amdkfd" not in peers and PEER_SYMBOL.encode() in contents(root + "/proc/kallsyms")
    config = kernel_config(root, release)
    return known(
        peer_memory=sorted([*peers, PEER_SYMBOL]) if symbol else None,
        dmabuf_kernel=DMABUF_OPTIONS.issubset(config.splitlines()) if config else None,
    )


def contents(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def kernel_config(root: str, release: str) -> bytes:
    for path in ("/boot/config-%s", "/lib/modules/%s/config", "/lib/modules/%s/build/.config"):
        if os.path.exists(root + path % release):
            return contents(root + path % release)
    import zlib

    try:
        return zlib.decompress(contents(root + "/proc/config.gz"), 16 + zlib.MAX_WBITS)
    except zlib.error:
        return b""
