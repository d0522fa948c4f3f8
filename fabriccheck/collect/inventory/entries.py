"""Mentions of hosts, such as user@gpu[01-64]:2222, and making one Host of all that name it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from fabriccheck.collect.hosts import Host, SshSettings
from fabriccheck.collect.inventory import limits
from fabriccheck.collect.inventory.expansion import BRACKETS, expand
from fabriccheck.collect.inventory.login import LOGIN_KEYS, Login, host_name, is_ipv6
from fabriccheck.collect.inventory.source import Place, quoted
from fabriccheck.facts.job import TOP_LEVEL

_OPERATOR = re.compile(r"\[[^\[\]]*\]|([,\n!&^])")  # the first branch steps over a range's own commas
_BRACKETED = re.compile(r"\[([^\[\]]*)\](?::(.*))?")


class Entry(msgspec.Struct, frozen=True, gc=False):
    name: str
    place: Place
    login: Login  # what this mention says itself
    group: str = TOP_LEVEL
    inherited: Login = msgspec.field(default_factory=dict)  # from its group
    endpoint: str | None = None  # host:port, where it was written so


def parse_entries(expression: str, place: Place) -> list[Entry]:
    """Read targets joined by commas, or by ClusterShell's ! (without), & (in both) and ^ (in one only)."""
    entries: list[Entry] = []
    for operator, target in _operands(expression):
        if operator in ",\n":
            entries += parse_target(target, place) if target else ()
            continue
        if not entries or not target:
            raise place.error(f"{quoted(expression)} is not a host list: '{operator}' needs hosts on both sides.")
        others = parse_target(target, place)
        place.source.names_expanded += len(entries)  # each operator walks them all again
        left, right = {entry.name for entry in entries}, {entry.name for entry in others}
        if operator == "&" and left.isdisjoint(right):
            raise place.error(f"{quoted(expression)} is not a host list: no host is on both sides of '&'.")
        entries = [entry for entry in entries if (entry.name in right) == (operator == "&")]
        if operator == "^":
            entries += (entry for entry in others if entry.name not in left)
    return entries


def _operands(expression: str) -> Iterable[tuple[str, str]]:
    operator, start = ",", 0
    for match in _OPERATOR.finditer(expression):
        if match[1]:
            yield operator, expression[start : match.start()].strip()
            operator, start = match[1], match.end()
    yield operator, expression[start:].strip()


def parse_target(target: str, place: Place) -> list[Entry]:
    """Read [user@]host[:port], where the host may be a range or an IPv6 address."""
    user, at, rest = target.rpartition("@")
    if at and not user:
        raise place.error(f"{quoted(target)} has no user before '@'. For a ClusterShell group, use `nodeset -f @NAME`.")
    pattern, port = _split_port(rest)
    names = [host_name(name, place) for name in expand(pattern, place)]
    login: Login = {"user": LOGIN_KEYS["user"](user, place)} if user else {}
    if port is None:
        return [Entry(name, place, login) for name in names]
    login["port"] = number = LOGIN_KEYS["port"](port, place)
    form = "[{}]:{}" if ":" in names[0] else "{}:{}"
    return [Entry(name, place, login, endpoint=form.format(name, number)) for name in names]


def _split_port(text: str) -> tuple[str, str | None]:
    if (match := _BRACKETED.fullmatch(text)) and is_ipv6(match[1]):
        return match[1], match[2]
    host, colon, port = text.rpartition(":")
    if not colon or "]" in port or ":" in BRACKETS.sub("", host):
        return text, None  # the colon belongs to an Ansible range, or to an IPv6 address
    return host, port


def hosts_of(entries: Sequence[Entry], *, repeats_allowed: bool = False, defaults: Login | None = None) -> list[Host]:
    """Make each host once, in the order of first mention."""
    mentions: dict[str, list[Entry]] = defaultdict(list)
    for entry in _told_apart(entries):
        mentions[entry.name].append(entry)
        if len(mentions) > limits.MAX_HOSTS:
            raise entry.place.error(f"there are more than {limits.MAX_HOSTS:,} hosts, which is the limit. List fewer.")
    if not repeats_allowed:
        for same in mentions.values():
            _refuse_repeats(same)
    return [_host(same, defaults or {}) for same in mentions.values()]


def _told_apart(entries: Sequence[Entry]) -> Iterable[Entry]:
    """Ports of one address lead to different nodes (tunnels, containers), which then go by host:port."""
    endpoints = defaultdict(set)
    for entry in entries:
        if entry.endpoint:
            endpoints[entry.name].add(entry.endpoint)
    for entry in entries:
        if entry.endpoint and len(endpoints[entry.name]) > 1:
            yield msgspec.structs.replace(entry, name=entry.endpoint, login={"address": entry.name, **entry.login})
        else:
            yield entry


def _refuse_repeats(same: list[Entry]) -> None:
    first_in: dict[str, Entry] = {}
    for entry in same:
        if first := first_in.get(entry.group):
            raise entry.place.error(
                f"duplicate host {quoted(entry.name)}: it is already listed on line {first.place.line}. Remove one."
            )
        first_in[entry.group] = entry


def _host(same: list[Entry], defaults: Login) -> Host:
    login = dict(defaults)
    for entry in reversed(same):
        login |= entry.inherited
    said_by: dict[str, Entry] = {}
    for entry in same:
        for key, value in entry.login.items():
            first = said_by.setdefault(key, entry)
            if first.login[key] != value:
                where = f" on line {first.place.line}" if first.place.line else ""
                raise entry.place.error(f"{quoted(entry.name)} was already given another {key}{where}. Keep one.")
            login[key] = value
    address = login.pop("address", None)
    return Host(same[0].name, address, SshSettings(**login), tuple(dict.fromkeys(entry.group for entry in same)))
