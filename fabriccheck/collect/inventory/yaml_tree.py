"""YAML as a tree of untyped text with line numbers, so that `010`, `no` and `2.20` stay as typed."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

import msgspec
import yaml

from fabriccheck.collect.inventory import limits
from fabriccheck.collect.inventory.source import Place, Source, quoted, suggestion
from fabriccheck.errors import InputError
from fabriccheck.text import printable

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAG = re.compile(r"!|!unsafe|tag:yaml.org,2002:(str|int|float|bool|null|seq|map|timestamp|merge)")
_RANGE_IN_FLOW = re.compile(r"(?<![\w\"'.@-])[\w.@-]+\[")
_TOO_DEEP = f"the YAML is nested deeper than the limit of {limits.MAX_DEPTH} levels. Flatten it."


class Value(msgspec.Struct, frozen=True, gc=False):
    """A scalar, a list or a mapping. `what` names the value in messages."""

    place: Place
    scalar: str | None = None
    children: tuple[Value, ...] = ()  # a mapping's keys and values, in turns
    is_mapping: bool = False
    is_null: bool = False
    foreign_tag: str | None = None  # such as !vault or !include; a fault only if the value is read
    size: int = 1
    height: int = 1

    def text(self, what: str) -> str:
        self._refuse_tag(what)
        if self.scalar is None:
            raise self.place.error(f"{what} must be a single value, not a list or mapping. If it is one, quote it.")
        if self.is_null and self.scalar in ("", "~"):
            raise self.place.error(f"{what} has no value. Give it one, or remove it.")
        return self.scalar

    def items(self, what: str) -> tuple[Value, ...]:
        """A list's items. Anything else counts as a list of one."""
        self._refuse_tag(what)
        if self.is_null:
            return ()
        return (self,) if self.is_mapping or self.scalar is not None else self.children

    def pairs(
        self, what: str, known: Collection[str] | None = None, repeats_allowed: bool = False
    ) -> dict[str, tuple[Place, Value]]:
        """A mapping's values with the places of their keys, merge keys applied."""
        self._refuse_tag(what)
        if not (self.is_mapping or self.is_null):
            raise self.place.error(f"{what} must be a mapping. Write `key: value`, with a space after the colon.")
        merged: dict[str, tuple[Place, Value]] = {}
        own: dict[str, tuple[Place, Value]] = {}
        for key, value in zip(self.children[::2], self.children[1::2], strict=True):
            name = key.text(f"a key of {what}")
            if name == "<<":
                for base in reversed(value.items(what)):
                    merged |= base.pairs(what, known, repeats_allowed)
            elif name in own and not repeats_allowed:
                raise key.place.error(
                    f"duplicate key {quoted(name)}: it is already on line {own[name][0].line}. Keep one."
                )
            elif known is not None and name not in known:
                raise key.place.error(f"unknown key {quoted(name)} in {what}. {suggestion(name, known)}")
            else:
                own[name] = key.place, value
        return merged | own

    def mapping(
        self, what: str, known: Collection[str] | None = None, repeats_allowed: bool = False
    ) -> dict[str, Value]:
        return {name: value for name, (_, value) in self.pairs(what, known, repeats_allowed).items()}

    def _refuse_tag(self, what: str) -> None:
        if self.foreign_tag:
            raise self.place.error(
                f"{what} has the YAML tag {quoted(self.foreign_tag)}, which is not supported. Write the value itself, "
                "in quotes if it starts with '!'."
            )


def parse_yaml(source: Source) -> Value:
    try:
        events = yaml.parse(source.text, _LOADER)
        builder = _Builder(source, events)
        documents = (builder.build(next(events), 1) for event in events if isinstance(event, yaml.DocumentStartEvent))
        filled = (document for document in documents if not document.is_null)
        root = next(filled, Value(Place(source), is_null=True))
        if second := next(filled, None):
            raise second.place.error("a second YAML document starts here. Remove the '---' above it.")
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error) from error
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        place = Place(source, source.text.partition(character)[0].count("\n") + 1)
        raise place.error(f"YAML does not allow the character {quoted(character)}. Remove it.") from error
    return root


class _Builder:
    """Works from the parser's events, because libyaml's own composer overflows the stack on deep nesting."""

    def __init__(self, source: Source, events: Iterator[Any]) -> None:
        self._source = source
        self._events = events
        self._anchors: dict[str, Value] = {}
        self._values = 0

    def build(self, event: Any, depth: int) -> Value:
        place = Place(self._source, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place, depth)
        size = 1 + len(getattr(event, "value", "")) // limits.CHARACTERS_PER_VALUE
        self._count(size, depth, place)
        tag = event.tag if event.tag and not _PLAIN_TAG.fullmatch(event.tag) else None
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and not event.tag and event.value in _NULLS
            value = Value(place, event.value, is_null=is_null, foreign_tag=tag, size=size)
        else:
            children = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self.build(child, depth + 1))
            value = Value(
                place,
                children=tuple(children),
                is_mapping=isinstance(event, yaml.MappingStartEvent),
                foreign_tag=tag,
                size=1 + sum(child.size for child in children),
                height=1 + max((child.height for child in children), default=0),
            )
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _alias(self, anchor: str, place: Place, depth: int) -> Value:
        value = self._anchors.get(anchor)
        if value is None:
            raise place.error(
                f"the alias {quoted('*' + anchor)} has no finished anchor above it. Add one, or quote it."
            )
        self._count(value.size, depth + value.height - 1, place)
        return value

    def _count(self, values: int, depth: int, place: Place) -> None:
        self._values += values
        if depth > limits.MAX_DEPTH:
            raise place.error(_TOO_DEEP)
        if self._values > limits.MAX_YAML_VALUES:
            raise place.error(
                f"with its aliases written out, the YAML exceeds the limit of {limits.MAX_YAML_VALUES:,} values. "
                "Use ranges, and fewer aliases."
            )


def _syntax_error(source: Source, error: yaml.MarkedYAMLError) -> InputError:
    lines = source.text.rstrip("\n").split("\n")
    number = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    if "nesting depth" in str(error.problem):  # libyaml reads ahead, and can meet its own limit first
        return Place(source, number).error(_TOO_DEEP)
    line = lines[number - 1]
    context = error.context or ""
    if context and error.context_mark and error.context_mark.line + 1 < number:
        context += f" that starts on line {error.context_mark.line + 1}"
    if line.lstrip().startswith("```"):
        remedy = "Remove the ``` lines of the Markdown fence."
    elif "\t" in line:
        remedy = "Use spaces, not tabs."
    elif "flow" in context and _RANGE_IN_FLOW.search(line):
        remedy = 'Inside [ ] or { }, put a range in quotes: "gpu[01-64]".'
    else:
        remedy = "Check the indentation, colons, quotes and brackets."
    cause = printable(f"{error.problem} {context}".strip())
    return Place(source, number).error(f"this is not valid YAML ({cause}). {remedy}")
