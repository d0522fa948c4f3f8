"""Make this process's namespaces look like a described host. It must run as root of a user namespace."""

import ctypes
import os
import subprocess
from pathlib import Path

from tests.nccl_oracle.hosts import HOME, Device, Host, Port
from tests.support.sysfs import UNREADABLE, gid_text, link, put

NEW_MOUNTS, NEW_NETWORK, BIND = 0x00020000, 0x40000000, 0x1000
libc = ctypes.CDLL(None, use_errno=True)


def build_fake_verbs(folder: Path) -> None:
    (folder / "versions").write_text("IBVERBS_1.1 { global: ibv_*; };")  # NCCL looks symbols up with dlvsym
    source = Path(__file__).with_name("fake_verbs.c")
    compiler = ["gcc", "-shared", "-fPIC", "-Wl,--version-script=versions", source, "-o", "libibverbs.so.1"]
    subprocess.run(compiler, cwd=folder, check=True)
    (folder / "libibverbs.so").symlink_to("libibverbs.so.1")  # NCCL tries this name first


def become(host: Host, root: Path) -> None:
    _checked(libc.unshare(NEW_MOUNTS | NEW_NETWORK))
    _checked(libc.mount(b"tmpfs", bytes(root), b"tmpfs", 0, None))
    subprocess.run(["ip", "-batch", "-"], input="\n".join(_ip_commands(host)), text=True, check=True)
    put(root / "sys/class/infiniband")
    put(root / "etc", passwd=f"user:x:0:0::{HOME}:/bin/sh")
    put(root / HOME[1:])
    for path, text in host.files.items():
        (root / path[1:]).write_bytes(text.encode())
    numbers = {name: number for number, name in enumerate(sorted(device.name for device in host.devices))}
    put(root, listed="\n".join(f"{device.name} uverbs{numbers[device.name]}" for device in host.devices))
    for device in host.devices:
        _write_device(root, device, f"uverbs{numbers[device.name]}")
    for name in ("sys", "etc"):
        _checked(libc.mount(bytes(root / name), f"/{name}".encode(), None, BIND, None))
    os.environ.update(HOME=HOME, FAKE_VERBS_ROOT=str(root))


def _checked(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _ip_commands(host):
    """An interface of kind ifb is running as soon as it is up, with no wait for a carrier."""
    if not host.interfaces:
        yield "link set lo up"
    for interface in host.interfaces:
        if interface.name != "lo":
            yield f"link add name {interface.name} type ifb"
            yield f"link set dev {interface.name} addrgenmode none"
        if interface.up:
            yield f"link set dev {interface.name} up"
        for address in interface.addresses:
            yield f"address add {address} dev {interface.name}" + " nodad" * (":" in address)


def _write_device(root, device: Device, verbs):
    function = root / "sys/devices/pci0000:00" / device.pci
    folder = function / "infiniband" / device.name
    put(function, numa_node=0, vendor="0x15b3", device="0x1021", **{"class": "0x020000"})
    put(folder, node_type="1: CA", sys_image_guid=device.pci[:-2].replace(":", ""))  # one for a card's functions
    put(root / "sys/class/infiniband_verbs" / verbs, ibdev=device.name)
    put(root / "dev/infiniband", **{verbs: ""} if device.given else {})
    link(folder / "device", function)
    link(root / "sys/class/infiniband" / device.name, folder)
    link(root / "sys/bus/pci/devices" / device.pci, function)
    for number, port in enumerate(device.ports, 1):
        _write_port(folder / "ports" / str(number), port)


def _write_port(folder, port: Port):
    empty = "::" if port.link_layer == "Ethernet" else "fe80::"
    slots = {str(index): port.gids.get(index, (empty, None)) for index in range(port.slots)}
    put(folder, state=port.state, link_layer=port.link_layer, rate="200 Gb/sec (4X HDR)")
    put(folder / "gids", **{index: gid_text(address) for index, (address, _) in slots.items()})
    put(folder / "gid_attrs/types", **{index: kind for index, (_, kind) in slots.items() if kind})
    for index in (index for index, (_, kind) in slots.items() if not kind):
        (folder / "gid_attrs/types" / index).symlink_to(UNREADABLE)
