"""Read the cause of a failure from what ssh, sudo, a shell or a container tool printed."""

from __future__ import annotations

import re

from fabriccheck.collect.failures import Failure, failure

# The first that matches wins: ssh follows a precise complaint with a vague one.
_BEFORE_SHELL = (
    ("host-key-revoked", r"REVOKED HOST KEY|host key .*revoked"),
    ("host-key-changed", r"Host key for .* has changed|IDENTIFICATION HAS CHANGED"),
    ("host-key-unknown", r"host key is known for|Host key verification failed"),
    ("auth-failed", r"Permission denied \(|Too many authentication failures|access denied to"),
    ("unknown-name", r"Could not resolve|not known|name resolution|No address associated|no such host"),
    ("unknown-name", r"\(NotFound\)|No such container|no container with name"),
    ("refused", r"Connection refused"),
    ("silent", r"timed out during banner exchange"),
    ("unreachable", r"No route to host|is unreachable|Host is down|timed out"),
    ("launch-failed", r"administratively prohibited"),
    ("dropped", r"exchange_identification|Connection (closed|reset) by|Session open refused|resource shortage"),
)
_BEFORE_PYTHON = (
    ("no-python", r"^Unknown option: -I|No module named '?_frozen_importlib|^pyenv: "),
    ("sudo-denied", r"^sudo(-rs)?: (?!unable to resolve host)|sudo: .*not found|not in the sudoers|is not allowed to"),
)


def recognise(text: str, *, shell_started: bool = False) -> Failure | None:
    for status, pattern in _BEFORE_PYTHON if shell_started else _BEFORE_SHELL:
        if found := re.search(rf"^.*?(?:{pattern}).*$", text, re.IGNORECASE | re.MULTILINE):
            return failure(status, found[0].strip("@ \r"), transient=status == "dropped")
    return None


def last_words(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()
