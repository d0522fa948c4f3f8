"""Checking the names and SSH settings that reach a command line or a socket."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Callable
from typing import Any

from fabriccheck.collect.inventory.source import Place, quoted

Login = dict[str, Any]  # some of SshSettings' fields, and "address"

_NAME = re.compile(r"\w[\w.+/-]*")  # "/" for kubectl's pod/NAME
_IPV6_TEXT = re.compile(r"[0-9a-fA-F:.]+(%[\w.-]+)?")
_USER = re.compile(r"\w[\w.@\\-]*\$?")  # directories add user@realm and DOMAIN\user
_HOP = re.compile(r"(ssh://)?(\w[\w.@-]*@)?(\w[\w.-]*|\[[\w:.%]+\])(:\d{1,5})?")
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def is_ipv6(text: str) -> bool:
    return ":" in text and _IPV6_TEXT.fullmatch(text) is not None and is_address(text)


def host_name(text: str, place: Place) -> str:
    if _NAME.fullmatch(text) or is_ipv6(text):
        return text
    raise place.error(
        f"{quoted(text)} is not a host name or address. A name starts with a letter or digit, and has no spaces, "
        "control characters or shell characters."
    )


def _address(text: str, place: Place) -> str:
    return host_name(text[1:-1] if text.startswith("[") and is_ipv6(text[1:-1]) else text, place)


def _user(text: str, place: Place) -> str:
    if not _USER.fullmatch(text):
        raise place.error(f"{quoted(text)} is not a user name. Use letters, digits and . _ - @ only.")
    return text


def _port(text: str, place: Place) -> int:
    if not (re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) < 65536):
        raise place.error(f"{quoted(text)} is not a port. Write a number from 1 to 65535.")
    return int(text)


def _path(text: str, place: Place) -> str:
    if not text or not text.isprintable():
        raise place.error(f"{quoted(text)} is not a path. Name a file, or leave the key out.")
    return os.path.join(place.source.folder, os.path.expanduser(text))


def _jump(text: str, place: Place) -> str:
    hops = [hop.strip() for hop in text.split(",")]
    if not all(map(_HOP.fullmatch, hops)):
        raise place.error(f"{quoted(text)} is not a jump host. Write it as for ssh -J: user@host:port.")
    return ",".join(hops)


def _truth(text: str, place: Place) -> bool:
    if text.lower() not in _TRUTH:
        raise place.error(f"{quoted(text)} is neither true nor false. Write one of those.")
    return _TRUTH[text.lower()]


Reader = Callable[[str, Place], object]
SSH_KEYS: dict[str, Reader] = {
    "user": _user,
    "port": _port,
    "key": _path,
    "known_hosts": _path,
    "config": _path,
    "jump": _jump,
    "accept_new_host_keys": _truth,
}
LOGIN_KEYS: dict[str, Reader] = {"address": _address, **SSH_KEYS}
