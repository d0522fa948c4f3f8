"""Seeded random clusters: a healthy one of some shape, and then some faults."""

import random

from tests.support import layouts
from tests.support.judge import Case
from tests.support.machines import ACS_ON, CX7, E810, POLLARA, THOR2, server


def healthy_cluster(rng):
    infiniband = rng.random() < 0.25
    card = CX7 if infiniband else rng.choice([CX7, CX7, THOR2, E810, POLLARA])
    shape = {"rails": rng.choice([2, 4, 8]), "per_switch": rng.choice([1, 2]), "infiniband": infiniband}
    nodes = [server(number, card, **shape) for number in range(1, rng.randint(1, 5) + 1)]
    plan = rng.choice(["10.2.{rail}.{node}/24", "10.3.{rail}.{odd}/31", "fd5a:1:0:{rail}::{node}/64"])
    for node in nodes if not infiniband else ():
        for rail, nic in enumerate(node.nics):
            nic.readdress(plan.format(rail=rail + 1, node=node.number, odd=2 * node.number + 1))
    env = {"NCCL_IB_ADDR_FAMILY": "AF_INET6"} if ":" in plan and not infiniband else {}
    if rng.random() < 0.4:
        for node in nodes:
            node.add_side_nic("side_0", "ens1f0", f"10.50.0.{node.number}/24")
        env["NCCL_IB_HCA"] = "^=side_0"
    return Case(nodes, nccl=rng.choice(["2.21.5", "2.27.5", "2.30.7", "2.21+"]), env=env)


def _roce(case, rng):
    nics = [nic for nic in rng.choice(case.nodes).fabric() if nic.addresses]
    return rng.sample(nics, rng.choice([1, len(nics)])) if nics else []


def _move_gids(case, rng):
    for nic in _roce(case, rng):
        nic.shift_gids(6, start=len(nic.card.roce))


def _stray_address(case, rng):
    for nic in _roce(case, rng)[:1]:
        layouts.put_first(nic, rng.choice(["169.254.8.9/16", "192.168.100.4/24", "fd77::4/64"]))


def _small_mtu(case, rng):
    for nic in _roce(case, rng):
        nic.mtu = 1500


def _swap(case, rng):
    layouts.swap_addresses(*rng.sample(rng.choice(case.nodes).fabric(), 2))


def _conf(case, rng):
    lines = [
        'NCCL_IB_GID_INDEX="3"',
        "NCCL_IB_GID_INDEX=0",
        "NCCL_IB_ADDR_RANGE=10.9.0.0/16",
        "NCCL_SOCKET_IFNAME=bond0",
    ]
    rng.choice(case.nodes).files["nccl.conf"] = rng.choice(lines) + "\n"


def _variable(case, rng):
    choices = {
        "NCCL_IB_GID_INDEX": ["0", "1", "2", "3", "9", "three"],
        "NCCL_IB_ADDR_FAMILY": ["AF_INET6", "ipv6"],
        "NCCL_IB_ADDR_RANGE": ["10.9.0.0/16", "10.2.0.0"],
        "NCCL_IB_ROCE_VERSION_NUM": ["1"],
        "NCCL_SOCKET_IFNAME": ["eth0", "lo"],
        "NCCL_IB_DISABLE": ["1"],
        "NCCL_IB_PKEY": ["3"],
        "NCCL_NET_GDR_LEVEL": ["LOC"],
        "NCCL_IB_GID_IDX": ["3"],
    }
    name = rng.choice(sorted(choices))
    case.env[name] = rng.choice(choices[name])


def _port(attribute, value):
    return lambda case, rng: setattr(rng.choice(rng.choice(case.nodes).fabric()), attribute, value)


FAULTS = [
    _move_gids,
    _stray_address,
    _small_mtu,
    _swap,
    _conf,
    _variable,
    _variable,
    _port("up", False),
    _port("gbps", 200),
    _port("firmware", "1.2.3"),
    lambda case, rng: case.env.pop("NCCL_IB_HCA", None),
    lambda case, rng: setattr(case, "nccl", rng.choice(["2.18.5", "2.20.5", None])),
    lambda case, rng: rng.choice(case.nodes).set_acs(ACS_ON),
    lambda case, rng: layouts.unrouted(case.nodes),
    lambda case, rng: rng.choice(case.nodes).plain_links.update({"enx0": "169.254.3.1/24"}),
]


def faulty_cluster(seed):
    rng = random.Random(seed)
    case = healthy_cluster(rng)
    for fault in rng.sample(FAULTS, rng.randint(0, 3)):
        fault(case, rng)
    return case
