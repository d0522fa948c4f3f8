"""The base of every stored record."""

import msgspec


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """`None` always means "could not be read"; an empty tuple or dict means "read, and there is none"."""
