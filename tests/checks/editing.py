"""Changing the facts that described servers have no words for."""

from msgspec.structs import replace


def on_nodes(snapshot, edit, names=None):
    """`edit` maps a node's facts to new ones."""
    nodes = [replace(n, facts=edit(n.facts)) if names is None or n.name in names else n for n in snapshot.nodes]
    return replace(snapshot, nodes=nodes)


def facts(**changes):
    return lambda old: replace(old, **changes)


def context(**changes):
    return lambda old: replace(old, context=replace(old.context, **changes))


def system(**changes):
    return lambda old: replace(old, system=replace(old.system, **changes))


def fabric_links(**changes):
    return lambda old: replace(old, links=tuple(replace(x, **changes) if x.name[:3] == "enp" else x for x in old.links))


def ports(device=None, **changes):
    def edit(old):
        devices = [
            replace(d, ports=tuple(replace(p, **changes) for p in d.ports)) if device in (None, d.name) else d
            for d in old.devices
        ]
        return replace(old, devices=tuple(devices))

    return edit


def only(report, check):
    (finding,) = [finding for finding in report.findings if finding.check == check]
    return finding
