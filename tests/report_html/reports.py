"""Reports for the page to show."""

import datetime
from functools import cache

import msgspec
from msgspec.structs import replace

from fabriccheck.audit.auditor import audit
from fabriccheck.facts import active
from fabriccheck.facts.decoding import NodeDecoder
from fabriccheck.facts.job import Waiver
from fabriccheck.facts.network import Qos
from tests.checks import editing
from tests.support.clusters import WITHOUT_VERBS, node_of, report_of, snapshot_of
from tests.support.machines import ACS_ON, THOR2, cluster, server

HOSTILE = "</script><img src=x onerror=alert(1)>\"'`${x}{{7*7}}<!--\u202e\x1b"


@cache
def troubled():
    nodes = [*cluster(9), server(10, THOR2)]
    for node in nodes:
        node.add_side_nic("mlx5_8", "ens1f0", f"10.50.0.{node.number}/24")
    nodes[0].set_acs(ACS_ON)
    nodes[0].nics[5].pci.gen = 3
    nodes[1].nics[2].up = False
    nodes[2].remove("mlx5_4")
    nodes[3].reachable = False
    nodes[4].nics[1].shift_gids(6)
    nodes[5].nics[7].gbps = 200
    nodes[6].nics[3].firmware = "28.36.1010"
    waiver = Waiver("vendor.firmware", "a trial of new firmware", datetime.date(2999, 1, 1))
    env = {"NCCL_IB_GID_INDEX": "3", "NCCL_IB_HCA": "^mlx5_8", "NCCL_IB_TC": "106"}
    snapshot = snapshot_of(nodes, env=env, waivers=(waiver,))
    return audit(editing.on_nodes(snapshot, _lossless), WITHOUT_VERBS)


def _lossless(facts):
    return facts and editing.fabric_links(qos=Qos("dscp", (3,), ((26, 3),), (3,)))(facts)


def hostile():
    nodes = cluster(3)
    for node in nodes:
        node.name, node.product = f"{HOSTILE}{node.number}", HOSTILE
        node.nics[0].name = node.nics[0].netdev = node.nics[1].firmware = HOSTILE
        node.files["nccl.conf"] = f"NCCL_IB_TC={HOSTILE}"
    nodes[0].nics[0].mtu = 1500
    nodes[2].reachable = False
    snapshot = replace(snapshot_of(nodes, env={"NCCL_IB_SL": HOSTILE}), note=HOSTILE)
    snapshot.nodes[2] = replace(snapshot.nodes[2], status=HOSTILE, detail=HOSTILE, fix=HOSTILE)
    snapshot.nodes[:] = [replace(node, groups=(HOSTILE,)) for node in snapshot.nodes]
    return audit(replace(snapshot, jobs={HOSTILE: snapshot.jobs[""]}))


def measured():
    """gpu02's second port is dead and its first slow; gpu03 has no tools."""
    snapshot = report_of(cluster(3, rails=2)).snapshot
    setting, peer = active.Setting(3), active.PeerPort("gpu01", "mlx5_1:1", 1)

    def port(number, gbps=None, failure=None):
        attempt = active.Attempt(setting, (2, 0, 0), failure=failure)
        return active.PortResults(f"mlx5_{number}:1", (attempt,), rate=gbps and active.Rate(gbps, 388, peer, True))

    results = [
        (port(0, 388.04), port(1, 390)),
        (port(0, 91.26), port(1, failure=active.Failure("silent", "retries exceeded", "port", peer, 4096))),
        tuple(active.PortResults(f"mlx5_{number}:1", untested=active.Untested("no-tool")) for number in (0, 1)),
    ]
    nodes = [
        replace(n, active=active.ActiveResults("pyverbs", r)) for n, r in zip(snapshot.nodes, results, strict=True)
    ]
    return audit(replace(snapshot, nodes=nodes, active=True), WITHOUT_VERBS)


def large(count):
    """Each node has addresses of its own, and each 250 subnets of their own. The last has ACS on."""
    last = server(77)
    last.set_acs(ACS_ON)
    plain, faulty = (msgspec.json.encode(node_of(node)).decode() for node in (server(77), last))
    decoder, nodes = NodeDecoder(), []
    for number in range(1, count + 1):
        block, seat = divmod(number, 250)
        text = (faulty if number == count else plain).replace("gpu77", f"gpu{number:04}")
        text = text.replace("10.2.", f"10.{block}.").replace("192.0.2.", f"198.18.{block}.")
        text = (
            text.replace('.77"', f'.{seat + 1}"')
            .replace(".77/", f".{seat + 1}/")
            .replace(":fe00:4d", f":fe{block:02x}:{seat + 1:x}")
        )
        nodes.append(decoder.decode(text.encode()))
    return audit(replace(snapshot_of([]), nodes=nodes), WITHOUT_VERBS)
