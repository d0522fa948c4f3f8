"""Ansible's YAML inventory, and the JSON of `ansible-inventory --list`."""

from __future__ import annotations

from fabriccheck.collect.inventory.ansible import ALL, AnsibleInventory, Variables
from fabriccheck.collect.inventory.native import TOP_KEYS
from fabriccheck.collect.inventory.source import Place, quoted
from fabriccheck.collect.inventory.yaml_tree import Value

_GROUP_KEYS = ("hosts", "children", "vars")
_META = "_meta"


def is_ansible_yaml(root: Value) -> bool:
    """Its top-level keys are groups, where ours are fixed."""
    if not root.is_mapping:
        return False
    top = root.mapping("the inventory")
    if ALL in top:
        return True
    keys_below = (key.scalar for value in top.values() if value.is_mapping for key in value.children[::2])
    return top.keys().isdisjoint(TOP_KEYS) and any(key in _GROUP_KEYS for key in keys_below)


def read_ansible_yaml(root: Value) -> AnsibleInventory:
    inventory = AnsibleInventory(root.place.source)
    groups = root.mapping("the inventory")
    meta = groups.pop(_META).mapping(_META) if _META in groups else {}
    for name, group in groups.items():
        _read_group(inventory, name, group)
    if "hostvars" in meta:
        for host, variables in meta["hostvars"].mapping("hostvars").items():
            inventory.set_host_variables(host, _variables(variables))
    return inventory


def _read_group(inventory: AnsibleInventory, name: str, group: Value) -> None:
    keys = group.mapping(f"the Ansible group {quoted(name)}", _GROUP_KEYS)
    inventory.add_group(name, _variables(keys.get("vars")))
    for pattern, place, variables in _members(keys, "hosts"):
        inventory.add_hosts(name, pattern, _variables(variables), place)
    for child, place, body in _members(keys, "children"):
        inventory.add_child(name, child, place)
        if body:
            _read_group(inventory, child, body)


def _members(keys: dict[str, Value], what: str) -> list[tuple[str, Place, Value | None]]:
    if what not in keys:
        return []
    if keys[what].is_mapping:
        return [(name, place, body) for name, (place, body) in keys[what].pairs(what).items()]
    return [(item.text(f"an item of {what}"), item.place, None) for item in keys[what].items(what)]


def _variables(value: Value | None) -> Variables:
    variables = value.mapping("a host's or group's variables", repeats_allowed=True) if value else {}
    return {name: _unwrapped(setting) for name, setting in variables.items()}


def _unwrapped(value: Value) -> Value:
    """In JSON, what an inventory plugin found is written as {"__ansible_unsafe": text}."""
    wrapped = value.is_mapping and len(value.children) == 2 and value.children[0].scalar == "__ansible_unsafe"
    return value.children[1] if wrapped else value
