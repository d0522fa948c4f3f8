"""Constructed netlink messages, for what a test machine's kernel cannot make."""

import struct


def attribute(kind, *parts):
    value = b"".join(parts)
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def u32(kind, value):
    return attribute(kind, struct.pack("=I", value))


def link(index, name, *attributes):
    return struct.pack("=BxHiII", 0, 1, index, 0x41, 0) + attribute(3, name + b"\0") + b"".join(attributes)


def dcb(pfc, apps):
    """An answer to DCB_CMD_IEEE_GET; `apps` are (selector, priority, protocol)."""
    table = attribute(3, *(attribute(1, struct.pack("=BBH", *app)) for app in apps))
    ieee = attribute(13, attribute(1, bytes(59)), attribute(2, bytes([8, pfc]), bytes(134)), table)
    return bytes([0, 21, 0, 0]) + attribute(1, b"eth0\0") + ieee


def datagram(kind, payload, flags=2):
    return struct.pack("=IHHII", 16 + len(payload), kind, flags, 1, 0) + payload + bytes(-len(payload) % 4)
