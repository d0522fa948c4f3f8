"""Work out, from the inventory and ssh_config, how one host is reached."""

from __future__ import annotations

import os
import re
import socket

import msgspec

from fabriccheck.collect.failures import NodeError, failure
from fabriccheck.collect.hosts import SshSettings
from fabriccheck.collect.ssh.config import Options, SshConfig, local_user
from fabriccheck.collect.ssh.settings import Hop, parse_jumps
from fabriccheck.collect.transport import plain_word
from fabriccheck.errors import InputError

_DEFAULT_KEYS = tuple(f"~/.ssh/id_{kind}" for kind in ("ed25519", "ecdsa", "rsa", "ed25519_sk", "ecdsa_sk"))
_OWN_KNOWN_HOSTS = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2")
SYSTEM_KNOWN_HOSTS = ("/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")
_UNSUPPORTED = ("CanonicalizeHostname", "ProxyUseFdpass", "BindInterface", "RevokedHostKeys")
_OTHER_KEY_SOURCES = ("KnownHostsCommand", "VerifyHostKeyDNS")
_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
_MOST_HOPS = 8


class Credentials(msgspec.Struct, frozen=True):
    key_files: tuple[str, ...]
    certificate_files: tuple[str, ...]
    agent: str | None  # its socket
    files_only: bool  # of the agent's keys, only those of `key_files` are offered


class Trust(msgspec.Struct, frozen=True):
    names: tuple[str, ...]  # under which its key may be listed; a new key is listed under the first
    own_files: tuple[str, ...]
    system_files: tuple[str, ...]
    accept_new: bool
    hash_new: bool
    other_source: str | None  # of host keys, which only OpenSSH reads


class Target(msgspec.Struct, frozen=True):
    hostname: str
    port: int
    user: str
    credentials: Credentials
    trust: Trust
    family: int
    bind_address: str | None
    proxy_command: str | None
    jump: Target | None


def resolve(hop: Hop, settings: SshSettings, config: SshConfig, jump: str | None, depth: int = 0) -> Target:
    """The inventory's key and known_hosts serve its jump hosts too; its user and port do not."""
    given = {"user": hop.user, "port": hop.port, "proxyjump": jump}
    options = config.lookup(hop.host, {keyword: str(value) for keyword, value in given.items() if value})
    _require_support(options)
    hostname, port = plain_word(options.values["hostname"][0]), int(options.get("port") or 22)
    user = options.values.get("user", (local_user(),))[0]
    alias = options.get("hostkeyalias")
    tokens = {"h": hostname, "p": str(port), "r": user, "n": hop.host, "k": alias or hop.host}
    names = (alias,) if alias else (hostname,) if port == 22 else (f"[{hostname}]:{port}", hostname)
    command = options.get("proxycommand")
    if command and "%r" in command:
        plain_word(user)
    return Target(
        hostname,
        port,
        user,
        _credentials(options, settings, tokens),
        _trust(options, settings, tokens, names),
        _FAMILIES.get(options.get("addressfamily") or "", socket.AF_UNSPEC),
        options.get("bindaddress"),
        command and _expand(command, tokens),
        _jump(_expand(options.get("proxyjump") or "none", tokens), settings, config, depth),
    )


def _require_support(options: Options) -> None:
    if options.undecided:
        raise NodeError(failure("ssh-unsupported", f"paramiko can't judge the Match at {options.undecided.place}"))
    for keyword in _UNSUPPORTED:
        if options.get(keyword.lower()):
            raise NodeError(failure("ssh-unsupported", f"paramiko can't honour {keyword} in the SSH configuration"))


def _jump(text: str, settings: SshSettings, config: SshConfig, depth: int) -> Target | None:
    try:
        hops = parse_jumps(text)
    except InputError as error:
        raise NodeError(failure("ssh-unsupported", str(error))) from error
    if hops and depth == _MOST_HOPS:
        fix = "Exempt the jump host from ProxyJump in the SSH configuration."
        raise NodeError(failure("ssh-unsupported", f"the jump hosts form a loop at {text}", fix))
    return resolve(hops[-1], settings, config, text.rpartition(",")[0], depth + 1) if hops else None


def _credentials(options: Options, settings: SshSettings, tokens: dict[str, str]) -> Credentials:
    given = (os.path.expanduser(settings.key),) if settings.key else ()
    agent = options.values.get("identityagent", ("SSH_AUTH_SOCK",))[0]
    if agent == "SSH_AUTH_SOCK" or re.fullmatch(r"\$\w+", agent):
        agent = os.environ.get(agent.removeprefix("$"), "")
    else:
        agent = "".join(_paths(options, "identityagent", (), tokens)[:1])
    return Credentials(
        given + _paths(options, "identityfile", () if given else _DEFAULT_KEYS, tokens),
        _paths(options, "certificatefile", (), tokens),
        agent or None,
        bool(options.get("identitiesonly")),
    )


def _trust(options: Options, settings: SshSettings, tokens: dict[str, str], names: tuple[str, ...]) -> Trust:
    given = (os.path.expanduser(settings.known_hosts),) if settings.known_hosts else ()
    return Trust(
        tuple(name.lower() for name in names),
        given or _paths(options, "userknownhostsfile", _OWN_KNOWN_HOSTS, tokens),
        _paths(options, "globalknownhostsfile", SYSTEM_KNOWN_HOSTS, tokens),
        settings.accept_new_host_keys,
        bool(options.get("hashknownhosts")),
        next((keyword for keyword in _OTHER_KEY_SOURCES if options.get(keyword.lower())), None),
    )


def _paths(options: Options, keyword: str, default: tuple[str, ...], tokens: dict[str, str]) -> tuple[str, ...]:
    paths = (path for path in options.values.get(keyword, default) if path.lower() != "none")
    return tuple(os.path.expandvars(os.path.expanduser(_expand(path, tokens))) for path in paths)


def _expand(text: str, tokens: dict[str, str]) -> str:
    if "%" not in text:
        return text
    here = socket.gethostname()
    known = {"%": "%", "d": os.path.expanduser("~"), "u": local_user(), "i": str(os.getuid()), **tokens}
    known |= {"l": here, "L": here.partition(".")[0]}
    try:
        return re.sub("%(.)", lambda token: known[token[1]], text)
    except KeyError as error:
        detail = f"paramiko can't expand %{error.args[0]} in the SSH configuration"
        raise NodeError(failure("ssh-unsupported", detail)) from error
