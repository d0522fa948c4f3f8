"""Decoding many nodes, so that like nodes hold the same objects."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import asdict, fields

from fabriccheck.facts.node import OK, Facts, Node

SHARED_FIELDS = ("pci", "system", "context", "verbs")
_SHAPES_REMEMBERED = 2048  # per field; bounds the JSON kept where every node differs
_EMPTIED = {
    "status": "truncated",
    "detail": "its line of the snapshot holds no facts",
    "fix": "Collect this node again, or take its line out.",
}

_RawFacts: Any = msgspec.defstruct(
    "Facts", [(name, msgspec.Raw, msgspec.Raw()) for name in SHARED_FIELDS], bases=(Facts,)
)
_RawNode: Any = msgspec.defstruct("Node", [("facts", _RawFacts | None, None)], bases=(Node,))


class NodeDecoder:
    """Decodes each distinct value of the shared fields once. Later stages cache their work by its identity."""

    def __init__(self) -> None:
        self._outline = msgspec.json.Decoder(_RawNode)
        self._shared = {
            field.name: _remembering(field.type, field.default)
            for field in fields(Facts)
            if field.name in SHARED_FIELDS
        }

    def decode(self, line: bytes) -> Node:
        try:
            node = asdict(self._outline.decode(line))
            if node["facts"] is not None:
                facts = asdict(node["facts"])
                for name, decode in self._shared.items():
                    facts[name] = decode(bytes(facts[name]))
                node["facts"] = Facts(**facts)
            elif node["status"] == OK:
                node.update(_EMPTIED)
        except msgspec.ValidationError:
            return msgspec.json.decode(line, type=Node)  # fails too, and names the whole path to the fault
        return Node(**node)


def _remembering(kind: Any, default: Any) -> Callable[[bytes], Any]:
    decoder = msgspec.json.Decoder(kind)
    return lru_cache(_SHAPES_REMEMBERED)(lambda raw: decoder.decode(raw) if raw else default)
