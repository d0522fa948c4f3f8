"""Constructed clusters with known right answers. A link names the public report that a case is modelled on;
what the report left out (usually most of the machine) is invented.
"""

from tests.support.judge import Case
from tests.support.machines import ACS_ON, CX7, EFA, THOR2, V1, V2, cluster, server

ALL = ["gpu01", "gpu02", "gpu03", "gpu04"]


def healthy_roce() -> Case:
    return Case(cluster(), recommends={"NCCL_IB_GID_INDEX": None})


def healthy_single_node() -> Case:
    return Case(cluster(1))


def healthy_roce_release_unknown() -> Case:
    """With the release unknown, the settings must serve old and new ones alike."""
    return Case(cluster(), nccl=None, may=["gid.link-local"], recommends={"NCCL_IB_GID_INDEX": "3"})


def healthy_infiniband() -> Case:
    """fe80:: is the ordinary prefix on InfiniBand, which needs no address and no GID index."""
    return Case(cluster(infiniband=True), nccl="2.18.5", recommends={"NCCL_IB_GID_INDEX": None})


def mellanox_meets_broadcom() -> Case:
    """github.com/NVIDIA/nccl/issues/1526: index 0 by default, and addresses out of GPU order."""
    nodes = [server(1), server(2, THOR2)]
    for nic, rail in zip(nodes[1].nics, (2, 3, 0, 1, 6, 7, 4, 5), strict=True):
        nic.readdress(f"10.2.{rail}.2/24")
    return Case(
        nodes,
        nccl="2.20.5",
        errors={"gid.link-local": ["gpu01", "gpu02"]},
        warnings={"vendor.mixed": None, "rail.order": None},
        may=["gid.roce-version"],
        recommends={"NCCL_IB_GID_INDEX": "3"},
    )


def mellanox_meets_broadcom_then_mtu() -> Case:
    """The same pair once index and addresses are mended, with one side left at MTU 1500."""
    nodes = [server(1), server(2, THOR2)]
    for nic in nodes[1].nics:
        nic.mtu = 1500
    return Case(nodes, nccl="2.20.5", env={"NCCL_IB_GID_INDEX": "3"}, warnings={"vendor.mixed": None, "net.mtu": None})


def link_local_v2_pinned() -> Case:
    """github.com/NVIDIA/nccl/issues/769"""
    return Case(cluster(), env={"NCCL_IB_GID_INDEX": "1"}, errors={"gid.link-local": ALL})


def roce_v1_pinned_on_a_routed_fabric() -> Case:
    return Case(cluster(), env={"NCCL_IB_GID_INDEX": "2"}, warnings={"gid.roce-version": ALL})


def index_moved_on_one_nic() -> Case:
    """github.com/NVIDIA/nccl/issues/1333: no index fits that node, so NCCL must be left to choose."""
    nodes = cluster()
    nodes[2].nic("mlx5_5").shift_gids(4)
    return Case(nodes, env={"NCCL_IB_GID_INDEX": "3"}, errors={"gid.empty": ["gpu03"]}, may=["gid.mismatch"])


def index_differs_by_node_old_release() -> Case:
    """github.com/NVIDIA/nccl/issues/718: only values per node can serve."""
    nodes = cluster()
    for node, first in zip(nodes, (4, 4, 6, 6), strict=True):
        for nic in node.nics:
            nic.shift_gids(first)
    errors = {"gid.empty": ["gpu03", "gpu04"]}
    return Case(nodes, nccl="2.18.5", env={"NCCL_IB_GID_INDEX": "5"}, errors=errors, may=["gid.mismatch"])


def ipv6_only_fabric() -> Case:
    """github.com/uccl-project/uccl/pull/803: the scan wants IPv4 and falls back to index 0."""
    nodes = cluster(card=THOR2)
    for node in nodes:
        for rail, nic in enumerate(node.nics):
            nic.readdress(f"fd5a:1:0:{rail + 1}::{node.number}/64")
    return Case(nodes, errors={"gid.link-local": ALL}, may=["gid.roce-version"])


def address_lost_at_reboot() -> Case:
    nodes = cluster()
    nic = nodes[1].nic("mlx5_6")
    nic.addresses, nic.gateway = [], None
    return Case(nodes, errors={"gid.missing": ["gpu02"]}, may=["gid.*", "rail.*"], settings=False)


def acs_on_one_node() -> Case:
    """github.com/NVIDIA/nccl-tests/issues/252"""
    nodes = cluster()
    nodes[3].set_acs(ACS_ON)
    return Case(nodes, errors={"pcie.acs": ["gpu04"]})


def acs_only_off_the_path() -> Case:
    """Root ports redirect, but GPU and NIC meet in the switch below them."""
    nodes = cluster()
    for node in nodes:
        for device in node.pci:
            if device.parent is None:
                device.acs = ACS_ON
    return Case(nodes)


def acs_unreadable() -> Case:
    nodes = cluster(2)
    for node in nodes:
        node.whole_config = False
    return Case(nodes, unchecked=["pcie.acs"])


def storage_nic_among_the_rails() -> Case:
    """github.com/NVIDIA/nccl/issues/1277: compute NICs are numbered differently on each node."""
    nodes = [
        server(1, rails=4, names=["mlx5_0", "mlx5_3", "mlx5_5", "mlx5_8"]),
        server(2, rails=4, names=["mlx5_0", "mlx5_1", "mlx5_4", "mlx5_5"]),
    ]
    nodes[0].add_side_nic("mlx5_1", "ens1f0", "10.50.0.1/24", gbps=25)
    nodes[1].add_side_nic("mlx5_3", "ens1f0", "10.50.0.2/24", gbps=25)
    return Case(nodes, warnings={"hca.stray": ["gpu01", "gpu02"]})


def prefix_takes_too_much() -> Case:
    """github.com/NVIDIA/nccl/pull/236: mlx5_1 also names mlx5_10."""
    nodes = cluster(2)
    for node in nodes:
        node.add_side_nic("mlx5_10", "ens1f0", f"10.50.0.{node.number}/24")
    env = {"NCCL_IB_HCA": ",".join(f"mlx5_{rail}" for rail in range(8))}
    return Case(nodes, env=env, warnings={"hca.filter": ["gpu01", "gpu02"]}, may=["hca.stray"])


def roce_port_among_infiniband() -> Case:
    """github.com/NVIDIA/nccl/issues/302"""
    nodes = cluster(2, rails=4, infiniband=True, names=["mlx5_0", "mlx5_1", "mlx5_3", "mlx5_4"])
    for node in nodes:
        node.add_side_nic("mlx5_2", "ens1f0", f"10.50.0.{node.number}/24")
    return Case(nodes, warnings={"hca.link-layer": ["gpu01", "gpu02"]}, may=["hca.stray"])


def nic_in_the_wrong_slot() -> Case:
    """One rail's NIC sits in a CPU slot of the other socket, so its GPU has none nearby."""
    nodes = cluster()
    nodes[0].remove("mlx5_1")
    moved = nodes[0].add_side_nic("mlx5_1", "ens9np0", None, CX7, gbps=400, side=False)
    moved.pci.gen = moved.pci.max_gen = 5
    moved.readdress("10.2.1.1/24")
    return Case(nodes, warnings={"gpu.affinity": ["gpu01"]}, may=["rail.order"], settings=False)


def one_node_unreachable() -> Case:
    nodes = cluster()
    nodes[1].reachable = False
    return Case(nodes)


def rail_port_down() -> Case:
    nodes = cluster()
    nodes[2].nic("mlx5_4").up = False
    return Case(nodes, errors={"port.down": ["gpu03"]}, settings=False)


def unused_port_down() -> Case:
    """github.com/NVIDIA/NVSentinel/issues/1361: healthy."""
    nodes = cluster()
    for node in nodes:
        node.add_side_nic("mlx5_8", "ens1f1", None, up=False)
    return Case(nodes)


def nic_fell_off_the_bus() -> Case:
    nodes = cluster()
    nodes[0].remove("mlx5_7")
    return Case(nodes, errors={"port.missing": ["gpu01"]}, may=["gpu.affinity"], settings=False)


def half_rate_and_narrow_link() -> Case:
    nodes = cluster()
    nodes[0].nic("mlx5_2").gbps = 200
    nodes[3].nic("mlx5_6").pci.width = 8
    return Case(nodes, warnings={"port.rate": ["gpu01"], "pcie.link": ["gpu04"]}, settings=False)


def idle_gpus_at_gen1() -> Case:
    """Healthy: an idle GPU slows its link to save power."""
    nodes = cluster(2)
    for gpu in nodes[0].gpus:
        gpu.gen = gpu.parent.gen = 1
    return Case(nodes)


def no_subnet_manager() -> Case:
    nodes = cluster(infiniband=True)
    nic = nodes[1].nic("mlx5_3")
    nic.state, nic.sm_lid = "2: INIT", 0
    return Case(nodes, errors={"port.subnet-manager": ["gpu02"]}, settings=False)


def rails_cannot_reach_each_other() -> Case:
    """github.com/NVIDIA/nccl/issues/2013"""
    nodes = cluster()
    for nic in (nic for node in nodes for nic in node.nics):
        nic.gateway = None
    return Case(nodes, warnings={"rail.isolated": None}, recommends={"NCCL_CROSS_NIC": "0"})


def one_subnet_without_source_routing() -> Case:
    """github.com/NVIDIA/nccl/issues/1109"""
    nodes = cluster()
    for node in nodes:
        for rail, nic in enumerate(node.nics):
            nic.readdress(f"10.2.{node.number}.{rail + 1}/16", routed=False)
    return Case(nodes, warnings={"net.shared-subnet": ALL})


def point_to_point_subnets() -> Case:
    """Healthy: a /31, a table and a source rule per NIC, so no two nodes share a subnet."""
    nodes = cluster(card=THOR2)
    for node in nodes:
        for rail, nic in enumerate(node.nics):
            nic.readdress(f"10.3.{rail}.{2 * node.number + 1}/31")
    return Case(nodes, unchecked=["qos.lossless"])


def two_server_types() -> Case:
    """The small servers lack nothing: they are another product."""
    nodes = [*cluster(3), server(4, rails=4), server(5, rails=4)]
    nodes[3].product = nodes[4].product = "GX-4"
    return Case(nodes, may=["rail.order"])


def one_port_keeps_flapping() -> Case:
    """github.com/ROCm/rccl/issues/1423: up at the moment, so only its counters tell."""
    nodes = cluster(infiniband=True)
    nodes[1].nic("mlx5_7").counters = {"link_downed": 87, "link_error_recovery": 140, "symbol_error": 65535}
    return Case(nodes, warnings={"port.errors": ["gpu02"]}, settings=False)


def sparse_table_in_pods() -> Case:
    """github.com/NVIDIA/nccl/issues/1573: slots 0-3 belong to the host, and this release trips on them."""
    nodes = cluster(2, rails=4)
    for node in nodes:
        for rail, nic in enumerate(node.nics):
            nic.netdev, nic.stacked = f"net{rail + 1}", True
            nic.readdress(f"fd5a:1:0:{rail + 1}::{node.number}/64")
            nic.shift_gids(4, start=0)
    return Case(nodes, nccl="2.23.4", env={"NCCL_IB_ADDR_FAMILY": "AF_INET6"}, errors={"gid.unreadable": None})


def quoted_index_in_nccl_conf() -> Case:
    """NCCL keeps the quotes, reads the value as 0 and so uses the link-local GID."""
    nodes = cluster()
    nodes[3].files["nccl.conf"] = 'NCCL_IB_GID_INDEX="3"\n'
    return Case(nodes, errors={"nccl.conf": ["gpu04"]}, may=["gid.*"])


def bootstrap_over_the_bmc_link() -> Case:
    """github.com/uccl-project/uccl/pull/1034"""
    nodes = cluster(2)
    for node in nodes:
        node.plain_links = {"docker0": "172.17.0.1/16", "enxbe3af2b6059f": "169.254.3.1/24"}
    return Case(nodes, errors={"net.bootstrap": ["gpu01", "gpu02"]})


def no_gpudirect() -> Case:
    """github.com/NVIDIA/nccl/issues/1412: no peer memory, and a driver without dmabuf."""
    nodes = cluster()
    nodes[1].modules.remove("nvidia_peermem")
    nodes[1].memory_peers = []
    return Case(nodes, warnings={"gpu.direct": ["gpu02"]})


def gpudirect_over_dmabuf() -> Case:
    """Healthy: the open driver needs no peer memory module."""
    nodes = cluster(2)
    for node in nodes:
        node.modules.remove("nvidia_peermem")
        node.memory_peers, node.open_driver = [], True
    return Case(nodes)


def iommu_translating_and_firmware_drift() -> Case:
    nodes = cluster()
    nodes[0].iommu = "DMA-FQ"
    nodes[2].nic("mlx5_0").firmware = "28.36.1010"
    return Case(nodes, warnings={"pcie.iommu": ["gpu01"], "vendor.firmware": ["gpu03"]})


def acs_in_a_guest() -> Case:
    """Healthy: a virtual machine needs ACS."""
    nodes = cluster(2, infiniband=True)
    for node in nodes:
        node.virtual = True
        node.set_acs(ACS_ON)
    return Case(nodes)


def efa() -> Case:
    """github.com/NVIDIA/NVSentinel/pull/1750: healthy, with no link layer, netdev or use for NCCL_IB_*."""
    nodes = cluster(2, EFA)
    for node in nodes:
        node.virtual = True
    return Case(nodes, settings=False, recommends={"NCCL_IB_GID_INDEX": None, "NCCL_IB_HCA": None})


def duplicate_address() -> Case:
    nodes = cluster()
    nodes[3].nic("mlx5_2").readdress("10.2.2.1/24")
    return Case(nodes, errors={"net.duplicate-address": ["gpu01", "gpu04"]}, settings=False)


def second_address_comes_first() -> Case:
    """The scan takes the lowest IPv4 entry, here a stray 169.254 one."""
    nodes = cluster()
    nic = nodes[0].nic("mlx5_3")
    nic.addresses.append("169.254.8.9/16")
    order = [nic.link_local(), "169.254.8.9", "10.2.3.1"]
    nic.gids = dict(enumerate((address, kind) for address in order for kind in (V1, V2)))
    return Case(nodes, errors={"gid.link-local": ["gpu01"]}, may=["gid.mismatch"])
