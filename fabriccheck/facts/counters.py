"""A node's counters, in the form in which two readings are compared."""

from __future__ import annotations

from fabriccheck.facts.node import Facts


def counters_of(facts: Facts) -> dict[str, dict[str, int]]:
    """Map "mlx5_0:1" to that port's counters and its interface's carrier_changes. A port with neither is left out."""
    flaps = {link.name: link.carrier_changes for link in facts.links or ()}
    ports = {}
    for device in facts.devices or ():
        for port in device.ports or ():
            counters = dict(port.counters or {})
            if port.netdev and (changes := flaps.get(port.netdev)) is not None:
                counters["carrier_changes"] = changes
            if counters:
                ports[f"{device.name}:{port.number}"] = counters
    return ports
