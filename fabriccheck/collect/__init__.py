"""Inventories, transports and the fan-out that brings each node's facts home."""
