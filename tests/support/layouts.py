"""Variations on the plain server, after real products."""

from dataclasses import replace

from tests.support.machines import ACS_OFF, CX6DX, CX7, DOWNSTREAM, Pci

CX8 = replace(CX7, device=0x1023, hca_type="MT4131", firmware="40.44.1036", board="MT_0000001167")


def under_switch(node, gpu, name, netdev, address, card=CX6DX, **how):
    """A further card below that GPU's switch, as storage NICs are in a PowerEdge XE9680."""
    switch = node.gpus[gpu].parent.parent
    slot = sum(device.parent is switch for device in node.pci)
    bus = int(switch.address[5:7], 16) + 1
    port = Pci(f"0000:{bus:02x}:{slot:02x}.0", 0x1000, 0xC030, 0x060400, switch.numa, switch, DOWNSTREAM, acs=ACS_OFF)
    how = {"gbps": 100, "side": True, "addresses": [address] if address else [], **how}
    return node.plug(name, netdev, card, f"0000:{bus + 1 + slot:02x}:00.0", node.add(port), switch.numa, **how)


def second_port(node, nic, name, address, **how):
    """The other function of a dual-port card."""
    how = {"gbps": nic.gbps, "infiniband": nic.infiniband, **how}
    twin = node.plug(name, nic.netdev + "b", nic.card, nic.pci.address[:-1] + "1", nic.pci.parent, nic.pci.numa, **how)
    if address:
        twin.readdress(address)
    return twin


def nvswitch_functions(node):
    """A B200's four management functions, of which only some carry the marker."""
    port = node.root_port(0xE0, 1)
    for function in range(4):
        how = {"infiniband": True, "side": True, "gbps": 100}
        nic = node.plug(f"mlx5_{8 + function}", "", CX7, f"0000:e1:00.{function}", port, 1, **how)
        nic.pci.vpd = "MLX:MN=MLNX:CSKU=V2:UUID=V3:SMDL=SW_MNG" * (function < 2)


def flatten(node):
    """A guest that sees every device on one root bus."""
    node.virtual, node.iommu = True, None
    node.pci = [*node.gpus, *(nic.pci for nic in node.nics)]
    for device in node.pci:
        device.parent, device.numa = None, -1


def topology_xml(node):
    pairs = "".join(
        f'<pci busid="ffff:ff:{n + 1:02x}.0" class="0x060400">'
        f'<pci busid="{gpu.address}"/><pci busid="{nic.pci.address}"/></pci>'
        for n, (gpu, nic) in enumerate(zip(node.gpus, node.fabric(), strict=True))
    )
    return f'<system version="1"><cpu numaid="0">{pairs}</cpu></system>\n'


def without_gpus(node, product="CPU-1"):
    node.pci = [device for device in node.pci if device not in node.gpus]
    node.gpus, node.modules, node.memory_peers, node.product = [], [], [], product
    return node


def with_amd_gpus(node):
    node.modules, node.memory_peers = ["amdgpu"], ["amdkfd"]
    for gpu in node.gpus:
        gpu.vendor, gpu.device, gpu.class_code, gpu.driver = 0x1002, 0x74A1, 0x120000, "amdgpu"
    return node


def one_subnet(nodes, routed=False):
    for node in nodes:
        for rail, nic in enumerate(node.nics):
            nic.readdress(f"10.2.{node.number}.{rail + 1}/16", routed=routed)
    return nodes


def set_sysctls(nodes, **values):
    for node in nodes:
        node.sysctls |= {f"net.ipv4.conf.all.{name}": value for name, value in values.items()}
    return nodes


def put_first(nic, address):
    """A further address that was added before the fabric's, and so has the lower slots."""
    nic.addresses.append(address)
    order = [nic.link_local(), address.split("/")[0], nic.addresses[0].split("/")[0]]
    nic.gids = dict(enumerate((entry, kind) for entry in order for kind in nic.card.roce))


def swap_addresses(one, other):
    one.addresses, other.addresses = other.addresses, one.addresses
    one.gateway, other.gateway = other.gateway, one.gateway


def unrouted(nodes):
    for node in nodes:
        for nic in node.nics:
            nic.gateway = None
    return nodes
