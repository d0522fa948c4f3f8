"""Ansible's INI inventory."""

from __future__ import annotations

import re
import shlex

from fabriccheck.collect.inventory.ansible import ALL, UNGROUPED, AnsibleInventory, Variables
from fabriccheck.collect.inventory.source import Place, Source, quoted, suggestion
from fabriccheck.collect.inventory.yaml_tree import Value

_SECTION = re.compile(r"\[\s*([^:\[\]\s,\"']+(?: [^:\[\]\s,\"']+)*)(?::(\w+))?\s*\]\s*(?:[#;].*)?")
_KINDS = ("hosts", "vars", "children")
_QUOTED = re.compile(r"""(["'])(.*)\1\s*(?:#.*)?""")
_COMMENT = re.compile(r"\s[#;].*")
_LONGEST_LINE = 65_536  # shlex is slow


def is_section(line: str) -> bool:
    return _SECTION.fullmatch(line) is not None


def read_ansible_ini(source: Source) -> AnsibleInventory:
    inventory = AnsibleInventory(source)
    group, kind = UNGROUPED, "hosts"
    defined = {ALL, UNGROUPED}
    mentioned: dict[str, Place] = {}
    for place, line in source.lines():
        if section := _SECTION.fullmatch(line):
            group, kind = section[1], section[2] or "hosts"
            if " " in group:
                raise place.error(f"{quoted(line)} is not a section. A group's name has no spaces.")
            if kind not in _KINDS:
                raise place.error(f"unknown kind of section {quoted(kind)}. {suggestion(kind, _KINDS)}")
            inventory.add_group(group, {})
            mentioned.setdefault(group, place)
            defined |= set() if kind == "vars" else {group}
        elif kind == "vars":
            inventory.add_group(group, _variable(line, place))
        elif kind == "children":
            child = _COMMENT.sub("", line).strip()
            mentioned.setdefault(child, place)
            inventory.add_child(group, child, place)
        else:
            _read_hosts(inventory, group, line, place)
    for name, place in mentioned.items():
        if name not in defined:
            raise place.error(f"no section defines the group {quoted(name)}. {suggestion(name, sorted(defined))}")
    return inventory


def _read_hosts(inventory: AnsibleInventory, group: str, line: str, place: Place) -> None:
    if len(line) > _LONGEST_LINE:
        raise place.error(f"the line is longer than the limit of {_LONGEST_LINE:,} characters. Use host_vars.")
    try:
        words = shlex.split(line, comments=True) if re.search(r"[\"'\\#]", line) else line.split()
    except ValueError as error:
        raise place.error(f"a quote or backslash is left open in {quoted(line)}. Close it.") from error
    variables: Variables = {}
    for word in words[1:]:
        if word.startswith(";"):
            break
        variables |= _variable(word, place)
    inventory.add_hosts(group, words[0], variables, place)


def _variable(text: str, place: Place) -> Variables:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not name:
        raise place.error(f"expected name=value, not {quoted(text)}. Put one host on a line, and no spaces around '='.")
    match = _QUOTED.fullmatch(value)
    value = match[2] if match else _COMMENT.sub("", value).strip()
    return {name: Value(place, value, is_null=not value)}
