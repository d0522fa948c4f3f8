"""Read ssh_config as OpenSSH does. paramiko's reader skips Include, and misjudges or fails on Match."""

from __future__ import annotations

import glob
import os
import pwd
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import msgspec

from fabriccheck.collect.ssh.patterns import is_literal, matches
from fabriccheck.errors import InputError

SYSTEM_CONFIG = "/etc/ssh/ssh_config"
_DEEPEST_INCLUDE = 16
_LINE = re.compile(r"(\w+)(?:\s*=\s*|\s+)(.*)")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_WORD = re.compile(rf"""(?:{_QUOTED.pattern}|\\ |[^\s"'])+|["']""")
_REPEATABLE = {"identityfile", "certificatefile"}
_COMMANDS = {"proxycommand", "knownhostscommand"}
_RIVALS = {"proxyjump": "proxycommand", "proxycommand": "proxyjump"}  # whichever comes first holds
_KEPT = {
    *_REPEATABLE,
    *_COMMANDS,
    *("hostname", "user", "port", "proxyjump", "addressfamily", "bindaddress", "identitiesonly", "identityagent"),
    *("hostkeyalias", "userknownhostsfile", "globalknownhostsfile", "hashknownhosts", "verifyhostkeydns"),
    *("canonicalizehostname", "proxyusefdpass", "bindinterface", "revokedhostkeys"),
}


class Condition(msgspec.Struct, frozen=True):
    keyword: str  # host or match
    words: tuple[str, ...]
    place: str


class Setting(msgspec.Struct, frozen=True):
    keyword: str
    words: tuple[str, ...]
    conditions: tuple[Condition, ...]  # its own block's, and those of the Include lines that led to it


class Options:
    """What holds for one host."""

    def __init__(self) -> None:
        self.values: dict[str, tuple[str, ...]] = {}
        self.undecided: Condition | None = None  # a Match that matters here, and that only OpenSSH can judge

    def get(self, keyword: str) -> str | None:
        """`none` and `no` read as unset."""
        value = self.values.get(keyword, ("none",))[0]
        return None if value.lower() in ("none", "no", "false") else value

    def is_open(self, keyword: str) -> bool:
        return keyword in _REPEATABLE or not (keyword in self.values or _RIVALS.get(keyword) in self.values)


class SshConfig:
    def __init__(self, path: str | None) -> None:
        """With a `path`, as with `ssh -F`, the system's file is not read."""
        own = os.path.expanduser("~/.ssh")
        self._settings = list(_read(os.path.expanduser(path or f"{own}/config"), own, ()))
        if not path:
            self._settings += _read(SYSTEM_CONFIG, os.path.dirname(SYSTEM_CONFIG), ())
        conditions = {condition for setting in self._settings for condition in setting.conditions}
        self._two_passes = any(c.keyword == "match" and "final" in map(str.lower, c.words) for c in conditions)
        # A generated file has a block for each node, and no node should have to read them all.
        self._general: list[int] = []
        self._by_name: defaultdict[str, list[int]] = defaultdict(list)
        for number, setting in enumerate(self._settings):
            last = setting.conditions[-1] if setting.conditions else None
            if last and last.keyword == "host" and is_literal("".join(last.words)):
                for name in last.words:
                    self._by_name[name].append(number)
            else:
                self._general.append(number)

    def lookup(self, host: str, given: dict[str, str]) -> Options:
        """`given` outranks the files, as the command line does."""
        options = Options()
        options.values = {keyword: (value,) for keyword, value in given.items()}
        self._apply(options, host, host, final=False)
        options.values["hostname"] = (_hostname(options, host),)
        if self._two_passes:
            self._apply(options, options.values["hostname"][0], host, final=True)
        return options

    def _apply(self, options: Options, host: str, original: str, *, final: bool) -> None:
        verdicts: dict[Condition, bool | None] = {}  # a block is judged once, where it begins
        for number in sorted(self._general + self._by_name.get(host, [])):
            setting = self._settings[number]
            for condition in setting.conditions:
                if condition not in verdicts:
                    verdicts[condition] = _holds(condition, options, host, original, final)
            if any(verdicts[c] is False for c in setting.conditions) or not options.is_open(setting.keyword):
                continue
            if undecided := next((c for c in setting.conditions if verdicts[c] is None), None):
                options.undecided = options.undecided or undecided
            else:
                earlier = options.values.get(setting.keyword, ())
                options.values[setting.keyword] = tuple(dict.fromkeys(earlier + setting.words))


@cache
def local_user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container may run under an id that has no name
        return os.environ.get("USER", str(os.getuid()))


def _hostname(options: Options, host: str) -> str:
    name = options.values.get("hostname", ("%h",))[0]
    name = re.sub("%[h%]", lambda token: host if token[0] == "%h" else "%", name)
    return name if "%" in name else name.lower()  # the zone of an IPv6 address keeps its case


def _holds(condition: Condition, options: Options, host: str, original: str, final: bool) -> bool | None:
    if condition.keyword == "host":
        return matches(host, condition.words)
    subjects = {
        "host": _hostname(options, original),
        "originalhost": original.lower(),
        "user": options.get("user") or local_user(),
        "localuser": local_user(),
    }
    verdict: bool | None = True
    words = (part for word in condition.words for part in word.split("=", 1) if part)
    for word in words:
        criterion, negated = word.lower().removeprefix("!"), word.startswith("!")
        argument = "" if criterion in ("all", "final", "canonical") else next(words, "")
        if criterion in subjects:
            met = matches(subjects[criterion], (argument.lower() if "host" in criterion else argument).split(","))
        elif not argument:
            met = final or criterion == "all"
        elif (criterion, argument) == ("exec", "true"):  # FreeIPA's clients have this line
            met = True
        else:
            verdict = None
            continue
        if met == negated:
            return False
    return verdict


def _read(path: str, folder: str, outer: tuple[Condition, ...], depth: int = 0) -> Iterator[Setting]:
    conditions = outer
    for place, keyword, words in _lines(path):
        if keyword in ("host", "match"):
            conditions = (*outer, Condition(keyword, words, place))
        elif keyword != "include":
            yield Setting(keyword, words, conditions)
        elif depth == _DEEPEST_INCLUDE:
            raise InputError(
                f"{place}: Include is nested more than {depth} deep. Remove the file that includes itself."
            )
        else:
            for pattern in words:
                for included in sorted(glob.glob(os.path.join(glob.escape(folder), os.path.expanduser(pattern)))):
                    yield from _read(included, folder, conditions, depth + 1)


def _lines(path: str) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            lines = file.read().splitlines()
    except OSError:
        return
    for number, line in enumerate(lines, 1):
        found = _LINE.fullmatch(line.strip())
        if found and ((keyword := found[1].lower()) in _KEPT or keyword in ("host", "match", "include")):
            place = f"{path}, line {number}"
            yield place, keyword, (found[2],) if keyword in _COMMANDS else _words(keyword, found[2], place)


def _words(keyword: str, text: str, place: str) -> tuple[str, ...]:
    words = []
    for word in _WORD.findall(text):
        if word.startswith("#"):
            break
        if word in ("'", '"'):
            raise InputError(f"{place}: a quote is not closed. Correct the line.")
        words.append(_QUOTED.sub(lambda quoted: quoted[0][1:-1], word).replace("\\ ", " "))
    if not words or (keyword == "port" and not (words[0].isdecimal() and 0 < int(words[0]) < 65536)):
        raise InputError(f"{place}: {keyword} has no usable value. Correct the line.")
    return tuple(words)
