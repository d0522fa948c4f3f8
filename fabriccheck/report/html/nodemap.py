"""The data of the nodes-by-rails map. A node holds only its name and addresses; all else is a number in a pool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fabriccheck.audit.result import JobView, Report
from fabriccheck.checks.findings import Finding
from fabriccheck.fabric.member import Member, Nic
from fabriccheck.fabric.rails import rail_of
from fabriccheck.facts.node import Node
from fabriccheck.facts.rdma import Gid
from fabriccheck.report.html.measured import port_results
from fabriccheck.report.html.pool import Pool, visible
from fabriccheck.report.html.trees import Trees
from fabriccheck.report.views import ROLES, picked_by
from fabriccheck.text import printable
from fabriccheck.topology.addresses import is_routable, number

Marks = list[tuple[int, list[str]]]  # a node's findings by number, each with its places there


def map_data(report: Report) -> dict[str, Any]:
    """assets/base.js unpacks this."""
    findings = [*report.findings, *report.waived]
    marks: dict[str, Marks] = {}
    for index, finding in enumerate(findings):
        for name, places in finding.where.items():
            marks.setdefault(name, []).append((index, places))
    blind: dict[str, dict[str, None]] = {}
    for entry in report.unchecked:
        for name in entry.nodes:
            blind.setdefault(name, {})[entry.check] = None
    pool = Pool()
    trees = Trees(pool, findings)
    rows = [
        row
        for job in report.jobs
        for member in job.cluster.members
        for row in _rows(job, member, marks, blind, pool, trees)
    ]
    silent = [node for node in report.snapshot.nodes if node.facts is None]
    return {
        "findings": [_finding(finding, waived=index >= len(report.findings)) for index, finding in enumerate(findings)],
        "rails": _rails([nic for job in report.jobs for nic in job.cluster.fabric_nics()]),
        "nodes": rows,
        "silent": [[printable(node.name), pool.add([node.status, node.detail, node.fix])] for node in silent],
        "pool": pool.items,
    }


def _finding(finding: Finding, waived: bool) -> object:
    state = "waived" if waived else finding.severity
    return visible({"check": finding.check, "state": state, "summary": finding.summary})


def _rails(nics: Sequence[Nic]) -> list[str]:
    """For each slot, the subnet that most ports there are on, if there is one."""
    tallies: dict[int, Counter[str]] = {}
    for nic in nics:
        rail = rail_of(nic)
        shared = rail and nic.target and rail.holds(number(nic.address_on(nic.member.nodes[-1], nic.target.gid)))
        tallies.setdefault(nic.slot or 0, Counter())[str(rail) if shared else ""] += nic.member.weight
    leaders = {slot: tally.most_common(1)[0] for slot, tally in tallies.items()}
    usual = {slot: rail for slot, (rail, count) in leaders.items() if 2 * count > tallies[slot].total()}
    return [usual.get(slot, "") for slot in range(max(tallies, default=-1) + 1)]


def _rows(
    job: JobView, member: Member, marks: dict[str, Marks], blind: dict[str, dict[str, None]], pool: Pool, trees: Trees
) -> list[object]:
    system = member.facts.system
    slots = {nic.slot for like in member.likes[:8] for nic in like.fabric} | {nic.slot for nic in member.fabric}
    shape = {
        "group": job.group,
        "about": [system.product, system.kernel and f"Linux {system.kernel}", f"judged for {job.releases}"],
        "ports": [pool.add(_port(job, nic)) for nic in member.nics],
        "rails": len(slots - {None}),
    }
    shape_number = pool.add(shape)
    touching = [_places_of(nic) for nic in member.nics]
    placed: dict[str, list[int]] = {}  # twins mostly have the same marks
    rows: list[object] = []
    for node in member.nodes:
        own = marks.get(node.name, [])
        if (key := repr(own)) not in placed:
            placed[key] = [pool.add(_on_ports(own, touching)), trees.of(member, own)]
        unchecked = pool.add(list(blind.get(node.name, ())))
        row = [printable(node.name), shape_number, *placed[key], unchecked, _addresses(member, node)]
        rows.append([*row, port_results(member, node, pool)] if node.active else row)
    return rows


def _places_of(nic: Nic) -> set[str | None]:
    """The names under which a finding can mean this port."""
    path = (device.address for device in nic.member.tree.chain(nic.device.pci))
    return {nic.id, nic.link.name if nic.link else None, *path}


def _on_ports(marks: Marks, touching: list[set[str | None]]) -> list[object]:
    """Each finding with the ports that it is about, and with the places that are no port's."""
    anywhere = set().union(*touching)
    return [
        {
            "finding": index,
            "ports": [port for port, names in enumerate(touching) if not names.isdisjoint(places)],
            "elsewhere": [place for place in places if place not in anywhere],
        }
        for index, places in marks
    ]


def _port(job: JobView, nic: Nic) -> dict[str, object]:
    port, device = nic.port, nic.device
    rate = nic.active and port.gbps and f"{port.gbps:g} Gb/s"
    facts = {
        "Role": ROLES[nic.role] + f", rail {nic.slot}" * (nic.slot is not None),
        "Link": ", ".join(filter(None, [nic.kind, port.state, rate or port.physical])),
        "Card": " ".join(filter(None, [nic.vendor, nic.model])),
        "Firmware": device.firmware,
        "PCI": device.pci,
        "Interface": nic.link and nic.link.name,
        "RDMA MTU": nic.rdma_mtu,
    }
    return {
        "id": nic.id,
        "slot": nic.slot,
        "up": nic.active,
        "facts": {name: value for name, value in facts.items() if value},
        "gids": None if port.gids is None else _gid_rows(job, nic),
    }


def _gid_rows(job: JobView, nic: Nic) -> list[dict[str, object]]:
    """Without the addresses, which each node brings. A pick may be of an empty slot."""
    picks = picked_by(job, nic)
    table = {gid.index: (place, gid) for place, gid in enumerate(nic.port.gids or ())}
    rows: list[dict[str, object]] = []
    for index in sorted({*table, *picks}):
        place, gid = table.get(index, (None, None))
        row: dict[str, object] = {"index": index, "place": place}
        if gid and nic.kind == "RoCE":
            row |= {"version": gid.version, "netdev": gid.netdev}
        if index in picks:
            row |= {"pick": "good" if _serves(gid) else "bad", "releases": picks[index]}
        elif picks and nic.target and nic.target.gid == gid:
            row["pick"] = "better"
        rows.append(row)
    return rows


def _serves(gid: Gid | None) -> bool:
    return gid is not None and is_routable(number(gid.address)) and gid.version != 1


def _addresses(member: Member, node: Node) -> list[list[str]]:
    """By port and place in its table. One that repeats the one before, as RoCE v2's does v1's, is left empty."""
    tables = ([gid.address for gid in nic.on(node)[1].gids or ()] for nic in member.nics)
    return [
        [
            "" if address == before else printable(address)
            for before, address in zip([None, *table], table, strict=False)
        ]
        for table in tables
    ]
