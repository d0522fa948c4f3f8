"""Seeded random hosts: RDMA devices or IP interfaces, with variables spread over the environment and config files."""

from __future__ import annotations

import random
from dataclasses import dataclass, field

from tests.support.machines import V1, V2

HOME = "/etc/home"  # only /etc and /sys are replaced for NCCL, since the checkout may be under /home
JOB_CONF = "/etc/job.conf"
CONF_FILES = ("/etc/nccl.conf", f"{HOME}/.nccl.conf", JOB_CONF)
ACTIVE = "4: ACTIVE"

ADDRESSES = ["10.0.0.5", "10.1.0.5", "10.1.200.7", "192.168.3.9", "169.254.1.1", "fd00::5", "fd00:1::5", "2001:db8::9"]
ADDRESSES += ["fe80::2", "fe80:0:0:1::2"]
RANGES = ["10.0.0.0/8", "10.1.0.0/16", "10.1.128.0/17", "10.9.0.0/16", "10.1.0.5/32", "192.168.3.77/24", "0.0.0.0/0"]
RANGES += ["fd00::/8", "fd00:1::/32", "fd00::5/128", "2001:db8::/47", "::/0", "fe80::/10", "::/64", "0::/1"]
RANGES += ["10.1.0.0", "10.1.0.0/", "10.1.0.0/33", "10.1.0.0/-1", "fd00::/129", "fd00::/-8", "10.1/16", "rail/8", ""]
RANGES += ["10.1.0.0/16,10.0.0.0/16", "10.01.0.0/16"]
GID_SETTINGS = {  # name -> how often it is set, and its values
    "NCCL_IB_GID_INDEX": (
        0.25,
        ["-1", "-1", "-2", "0", "1", "2", "3", "3", "5", "7", "010", "0x3", "3x", "x", "", "99"],
    ),
    "NCCL_IB_ADDR_FAMILY": (0.45, ["AF_INET6", "AF_INET6", "AF_INET6", "AF_INET", "af_inet6", ""]),
    "NCCL_IB_ADDR_RANGE": (0.4, RANGES),
    "NCCL_IB_ROCE_VERSION_NUM": (0.3, ["1", "1", "2", "0", "3", "v2", ""]),
    "NCCL_IB_ROUTABLE_FLID_GID_INDEX": (0.15, ["0", "2", "3", "99"]),
    "NCCL_IB_DEVICE_PCI_ORDER": (0.2, ["0", "1", "no"]),
    "NCCL_IB_MERGE_NICS": (0.3, ["0", "0", "1"]),
    "NCCL_IB_DISABLE": (0.05, ["0", "1", "2"]),
}
INTERFACES = ["eth0", "eth1", "eth10", "eno1", "ib0", "ibp24s0", "docker0", "virbr0", "lom1", "bond0", "e"]
ROOTS = ["10.0.1.1:5000", "10.0.2.1:5000", "10.0.200.1:5000", "172.16.0.1:5000", "[fd00:1::1]:5000", "127.0.0.1:5000"]
ROOTS += ["[::1]:5000", "[fe80::1]:5000", "[fe80::1%eth0]:5000", "10.0.1.1", ""]


@dataclass
class Port:
    state: str
    link_layer: str
    slots: int
    gids: dict[int, tuple[str, str | None]]  # index -> (address, type); None for a type that cannot be read


@dataclass
class Device:
    name: str
    pci: str
    ports: list[Port]
    given: bool  # its /dev/infiniband node is there


@dataclass
class Interface:
    name: str
    addresses: list[str]
    up: bool


@dataclass
class Host:
    devices: list[Device] = field(default_factory=list)  # in libibverbs' order
    interfaces: list[Interface] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


def random_host(seed: int) -> Host:
    """One host in five is about the bootstrap, and has no RDMA device."""
    dice, host = random.Random(seed), Host()
    if seed % 5 == 4:
        host.interfaces = _interfaces(dice)
        names = [*INTERFACES, "lo", "eth", "ib", "en"]
        settings = {
            "NCCL_SOCKET_IFNAME": (0.55, [_name_list(dice, names) for _ in range(3)]),
            "NCCL_SOCKET_FAMILY": (0.3, ["AF_INET", "AF_INET6", "AF_INET6", "inet6"]),
            "NCCL_COMM_ID": (0.25, ROOTS),
        }
    else:
        host.devices = _devices(dice)
        names = [device.name for device in host.devices] + ["mlx5", "mlx5_1", "bnxt", "absent"]
        settings = {**GID_SETTINGS, "NCCL_IB_HCA": (0.5, [_name_list(dice, names) for _ in range(3)])}
    _spread(dice, host, settings)
    return host


def _devices(dice):
    count = dice.choice([17, 20, 33, 36]) if dice.random() < 0.06 else dice.randint(1, 5)
    names = [f"mlx5_{n}" for n in range(max(count, 12))] + ["mlx5_bond_0", "bnxt_re0", "bnxt_re1", "rocep24s0"]
    names = dice.sample(names, count)
    functions = []  # (address, ports)
    for bus in dice.sample(range(1, 250), count):
        card = f"{dice.choice(['0000'] * 6 + ['0001', '000a'])}:{bus:02x}:00"
        shapes = [[1]] * 4 + [[1, 1]] + [[2]] * (count < 30)  # a second port past the 32nd overruns NCCL's array
        functions += [(f"{card}.{number}", ports) for number, ports in enumerate(dice.choice(shapes))]
    functions = dice.sample(functions[:count], count)
    layers = dice.choice([["Ethernet"]] * 3 + [["InfiniBand"], ["Ethernet"] * 3 + ["InfiniBand"] * 2 + ["Unknown"]])
    return [
        Device(name, pci, [_port(dice, dice.choice(layers)) for _ in range(ports)], not place or dice.random() > 0.05)
        for place, (name, (pci, ports)) in enumerate(zip(names, functions, strict=True))
    ]


def _port(dice, layer):
    state = dice.choice([ACTIVE] * 20 + ["1: DOWN", "2: INIT", "3: ARMED"])
    gids = _roce_gids(dice) if layer == "Ethernet" else _infiniband_gids(dice)
    return Port(state, layer, max(gids, default=0) + dice.randint(1, 4), gids)


def _roce_gids(dice):
    """Mostly in the kernel's order, with the holes that removed addresses and other namespaces leave."""
    kinds = dice.choice([(V1, V2)] * 4 + [(V2,), (V2,), (V2, V1), (V1,)])
    addresses = ["fe80::1"] * (dice.random() < 0.85) + dice.sample(ADDRESSES, dice.randint(0, 4))
    entries = [(address, kind) for address in addresses for kind in kinds]
    if dice.random() < 0.15:
        dice.shuffle(entries)
    gids, index, holes = {}, 0, dice.choice([0, 0, 0.3])
    for address, kind in entries:
        index += dice.randint(1, 4) * (dice.random() < holes)
        gids[index] = (address, kind if dice.random() > 0.015 else None)
        index += 1
    return gids


def _infiniband_gids(dice):
    """Bytes 4 and 5 of a GID hold the FLID, by which it is routable."""
    prefixes = ["fe80:", "fe80:0:2a:", "fec0:0:0:7:", "fec0:0:1234:7:"]
    chosen = [dice.choice(prefixes[::2])] + [dice.choice(prefixes) for _ in range(dice.randint(0, 3))]
    return {index: (f"{prefix}:{index + 1}", V1) for index, prefix in enumerate(chosen)}


def _interfaces(dice):
    interfaces = [Interface("lo", [], dice.random() < 0.9)]
    for number, name in enumerate(dice.sample(INTERFACES, dice.randint(0, 5)), 2):
        net = dice.randint(1, 3)
        choices = [f"10.0.{net}.{number}/24", f"10.0.9.{number}/16", f"fd00:{net}::{number}/64", f"fe80::{number}/64"]
        interfaces.append(Interface(name, dice.sample(choices, dice.randint(0, 3)), dice.random() < 0.8))
    return interfaces


def _name_list(dice, names):
    tails = [""] * 12 + [":1"] * 4 + [":2", ":", "::1", ":1:0", ":1:0:1", ":x", ":-1", ":01", " "]
    heads = [""] * 30 + ["=", "^", " ", ":"]
    count = dice.choice([0, 1, 1, 2, 2, 3, 4, 6, 18, 35])
    entries = [dice.choice(heads) + dice.choice(names) + dice.choice(tails) for _ in range(count)]
    if count > 6 and dice.random() < 0.5:  # only the entries around NCCL's limit name anything
        entries[:-4] = ["absent"] * (count - 4)
    if dice.random() < 0.1:
        entries.insert(dice.randint(0, count), "")
    return dice.choice(["", "", "", "=", "=", "^", "^=", "=^"]) + ",".join(entries)


def _spread(dice, host, settings):
    """Set a variable in one place or in several, which may disagree."""
    places = dice.choice([[None], [None, *CONF_FILES]])
    for name, (chance, values) in settings.items():
        for _ in range(dice.choice([1, 1, 2, 3]) * (dice.random() < chance)):
            place, value = dice.choice(places), dice.choice(values)
            if place is None:
                host.env[name] = value
            else:
                host.files[place] = host.files.get(place, "") + _conf_line(dice, name, value)
    if host.files and dice.random() < 0.4:
        host.env["NCCL_CONF_FILE"] = dice.choice([JOB_CONF, JOB_CONF, "/etc/absent.conf", ""])
    if host.files and dice.random() < 0.2:
        path = dice.choice(sorted(host.files))
        host.files[path] = host.files[path].removesuffix("\n")


def _conf_line(dice, name, value):
    shapes = ["{}={}\n"] * 12 + ["{}={}\r\n"] * 2 + ["#{}={}\n", "export {}={}\n", " {}={}\n", "\n# note\n{}={}\n"]
    if name != "NCCL_COMM_ID":  # a mangled address would be looked up as a host's name
        shapes += ['{}="{}"\n', "{} = {}\n", "{}= {}\n", "{}={} # why\n", "{}={} \n"]
    return dice.choice(shapes).format(name, value)
