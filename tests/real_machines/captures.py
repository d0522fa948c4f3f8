"""Other tools' descriptions of a PCI tree, as the probe's records."""

import re
from xml.etree import ElementTree

from msgspec.structs import replace

from fabriccheck.facts.machine import PciDevice
from fabriccheck.facts.vendors import AMD, BROADCOM_SWITCH, MELLANOX, NVIDIA
from tests.real_machines.nodes import BRIDGE, ETHERNET, GPU, INFINIBAND, Hca
from tests.support.paths import CAPTURES

CLASSES = {"PCI bridge": BRIDGE, "3D controller": GPU, "VGA compatible controller": 0x030000, "Bridge": 0x068000}
CLASSES["Ethernet controller"] = ETHERNET
VENDORS = {"NVIDIA": NVIDIA, "Mellanox": MELLANOX, "Broadcom / LSI": BROADCOM_SWITCH, "Broadcom Inc": 0x14E4}
DEVICES = {"[ConnectX-7]": 0x1021, "[ConnectX-6 Dx]": 0x101D, "PEX890xx": 0xC030, "AD102GL": 0x26B1}
ACS_BITS = ("SrcValid", "TransBlk", "ReqRedir", "CmpltRedir", "UpstreamFwd", "EgressCtrl", "DirectTrans")


def from_lspci(text):
    """The functions of `lspci -vvv`."""
    blocks = re.findall(r"(?m)^(\w\w:\w\w\.\d) ([^:]+): (.*)\n((?:[ \t].*\n)+)", text)
    above = {bus: f"0000:{at}" for at, _, _, body in blocks for bus in re.findall(r"secondary=(\w\w)", body)}
    return [_function(at, above.get(at[:2]), kind, name, body) for at, kind, name, body in blocks if kind in CLASSES]


def _function(at, parent, kind, name, body):
    def found(pattern, convert):
        match = re.search(pattern, body)
        return convert(match[1]) if match else None

    unnamed = re.search(r"Device (\w{4})\b", name)
    control = found(r"ACSCtl:(.*)", str) or ""
    return PciDevice(
        f"0000:{at}",
        parent,
        vendor=next((id for maker, id in VENDORS.items() if name.startswith(maker)), 0x8086),
        device=next((id for model, id in DEVICES.items() if model in name), int(unnamed[1], 16) if unnamed else 0),
        class_code=CLASSES[kind],
        driver=found(r"Kernel driver in use: (\S+)", str),
        numa=found(r"NUMA node: (\d+)", int) if "NUMA node" in body else -1,
        speed=found(r"LnkSta:\s+Speed ([\d.]+)GT", float),
        width=found(r"LnkSta:.*Width x(\d+)", int),
        max_speed=found(r"LnkCap:.*Speed ([\d.]+)GT", float),
        max_width=found(r"LnkCap:.*Width x(\d+)", int),
        acs=sum(1 << bit for bit, flag in enumerate(ACS_BITS) if f"{flag}+" in control)
        if kind == "PCI bridge"
        else None,
        iommu=None if "IOMMU group" in body else "off",
    )


def from_hwloc(name):
    """The functions of an hwloc XML file, and its RDMA devices."""
    pci, hcas = [], []

    def walk(item, parent, numa):
        if item.get("nodeset"):
            nodes = int(item.get("nodeset").replace("0x", "").replace(",", ""), 16)
            numa = nodes.bit_length() - 1 if nodes.bit_count() == 1 else -1
        if item.get("pci_busid"):
            kind, *ids = (int(word, 16) for word in re.findall(r"\b\w{4}\b", item.get("pci_type"))[:5])
            driver = {NVIDIA: "nvidia", AMD: "amdgpu"}.get(ids[0])
            pci.append(PciDevice(item.get("pci_busid"), parent, *ids[:2], kind << 8, *ids[2:], driver, numa))
            parent = pci[-1].address
        if item.get("type") == "OSDev" and item.get("osdev_type") == "3":
            hcas.append(Hca(item.get("name"), parent, "Unknown" if pci[-1].vendor == 0x1D0F else "InfiniBand", 100))
        for child in item.findall("object"):
            walk(child, parent, numa)

    walk(ElementTree.parse(CAPTURES / name).getroot(), None, -1)
    return pci, hcas


def from_nccl_topology(name):
    """A machine of which this topology file is true. The file leaves out the port above each of its nodes."""
    pci, hcas = [], []

    def walk(item, parent, numa):
        for child in item.findall("pci"):
            address, kind = child.get("busid").lower(), int(child.get("class"), 16)
            port = PciDevice(f"eeee:{len(pci):02x}:00.0", parent, 0x8086, 0x352A, BRIDGE, numa=numa, acs=0)
            maker = {0x02: MELLANOX, 0x06: 0}.get(kind >> 16, NVIDIA if kind == GPU else AMD)
            ids = [int(child.get(key, "0"), 16) for key in ("device", "subsystem_vendor", "subsystem_device")]
            vendor = int(child.get("vendor", "0"), 16) or maker
            driver = {NVIDIA: "nvidia", AMD: "amdgpu"}.get(vendor)
            function = PciDevice(address, port.address, vendor, ids[0], kind, *ids[1:], driver, numa, acs=0)
            pci.extend([port, function])
            nets = [net.get("name") for net in child.findall("nic/net")] or [f"hca{len(hcas):02}"] * (kind >> 16 == 2)
            for number, net in enumerate(nets):  # NCCL files a card's functions under the first
                layer = "InfiniBand" if kind == INFINIBAND else "Ethernet"
                hcas.append(Hca(net, f"{address[:-1]}{int(address[-1]) + number}", layer))
                pci.extend([replace(function, address=hcas[-1].pci)] * bool(number))
            walk(child, address, numa)

    for cpu in ElementTree.parse(CAPTURES / name).getroot().findall("cpu"):
        walk(cpu, None, int(cpu.get("numaid")))
    return pci, hcas


def flattened(pci):
    """As a guest sees it: no bridge, and no NUMA node."""
    return [replace(function, parent=None, numa=-1) for function in pci if function.class_code != BRIDGE]


def smi_matrix(text):
    """Of `nvidia-smi topo -m`, each GPU's distance to each NIC. NCCL has no NODE: it merges a CPU's host bridges."""
    header = re.search(r"(?m)^\s+GPU0.*", text)[0].split()
    columns = [place for place, name in enumerate(header) if name.startswith("NIC")]
    rows = [row.split() for row in re.findall(r"(?m)^GPU\d+\s+((?:X|NV\d+|NODE|SYS|PHB)\s.*)", text)]
    return [[row[place].replace("NODE", "PHB") for place in columns] for row in rows]
