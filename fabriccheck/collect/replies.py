"""Decode what a node sent. It is untrusted, and one odd field must not cost the rest."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from fabriccheck.collect.failures import Failure, failure
from fabriccheck.collect.link import Reply
from fabriccheck.facts.node import Facts

MOST_ODD_FIELDS = 32
_LARGEST_NUMBER = 1 << 64
_AREAS = {"links": "network", "routes": "network", "rules": "network", "context": "files"}
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
T = TypeVar("T")


class FactsDecoder:
    """Like nodes end up sharing their equal records."""

    def __init__(self) -> None:
        self._decoder = msgspec.json.Decoder(Facts)
        self._seen: dict[Any, Any] = {}

    def decode(self, reply: Reply) -> Facts | Failure:
        facts = self._read(reply)
        if isinstance(facts, Failure):
            return facts
        shared = {name: self._share(getattr(facts, name)) for name in ("pci", "system", "context")}
        return msgspec.structs.replace(facts, **shared)

    def _read(self, reply: Reply) -> Facts | Failure:
        if not reply.raised:
            with suppress(ValueError, msgspec.DecodeError, RecursionError):
                return self._decoder.decode(reply.text)
        fields = decode_object(reply)
        return fields if isinstance(fields, Failure) else _salvage(fields)

    def _share(self, record: T) -> T:
        first: T = self._seen.setdefault(record, record)
        return first


def decode_object(reply: Reply) -> dict[str, Any] | Failure:
    try:
        value = _well_formed(_decode_json(reply.text))
    except (ValueError, RecursionError) as error:
        return failure("bad-reply", f"its reply is not JSON: {error}")
    if reply.raised:
        return failure("probe-failed", f"the probe raised {value if isinstance(value, str) else 'an error'}")
    return value if isinstance(value, dict) else failure("bad-reply", "its reply is not a JSON object")


def _decode_json(text: bytes) -> object:
    try:
        return msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError):
        import json  # it reads the NaN and the undecodable file names that a node's Python may write

        return json.loads(text.decode(errors="replace"))


def _well_formed(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, int | float) and not abs(value) < _LARGEST_NUMBER:  # true of NaN too
        return None
    if isinstance(value, list):
        return [_well_formed(item) for item in value]
    if isinstance(value, dict):
        return {_well_formed(key): _well_formed(item) for key, item in value.items()}
    return value


def _salvage(fields: dict[str, Any]) -> Facts | Failure:
    """Leave out the fields that are of the wrong type, and list them as unread."""
    unread: list[tuple[str, str]] = []
    while True:
        try:
            facts = msgspec.convert(fields, Facts)
        except msgspec.ValidationError as error:
            path = _STEP.findall(str(error).rpartition("`$")[2].partition("[...]")[0])
            if len(unread) == MOST_ODD_FIELDS or "`$" not in str(error) or not path:
                return failure("bad-reply", f"its reply is not the probe's: {error}")
            unread.append((_area(fields, path), f"the reply had an odd field: {error}"))
            _drop(fields, path)
        else:
            return msgspec.structs.replace(facts, unread=(*facts.unread, *unread))


def _area(fields: dict[str, Any], path: list[tuple[str, str]]) -> str:
    top: str = path[0][0]
    if top == "devices" and len(path) > 2 and isinstance(name := fields[top][int(path[1][1])].get("name"), str):
        return f"device {name}"
    return _AREAS.get(top, top)


def _drop(fields: dict[str, Any], path: list[tuple[str, str]]) -> None:
    """Remove the innermost named field. A list that merely lost an item would read as missing hardware."""
    last = max(position for position, (name, _) in enumerate(path) if name)
    holder: Any = fields
    for name, index in path[:last]:
        holder = holder[name or int(index)]
    del holder[path[last][0]]
