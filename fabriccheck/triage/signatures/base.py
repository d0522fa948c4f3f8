"""What a signature is, and the pieces that many share."""

from __future__ import annotations

import re
from typing import NamedTuple


class Signature(NamedTuple):
    """One way in which a program words something."""

    kind: str  # what the line shows
    anchor: str  # literal text that the scanner seeks; it is slow where the last 8 bytes are common in logs
    sample: str  # a constructed line, which a test runs
    after: str = ""  # a pattern for what follows the anchor; its named groups are the event's fields
    before: str = ""  # a pattern searched in what precedes the anchor, likewise
    unless: str = ""  # a pattern that must not be found in what precedes the anchor
    implies: tuple[tuple[str, str], ...] = ()  # fields that the wording itself stands for
    # Patterns for what follows the anchor, which are sought apart so that a flood of one hides no other.
    variants: tuple[str, ...] = ("",)


class Source(NamedTuple):
    """The program that prints some signatures."""

    name: str  # with its releases and files
    signatures: list[Signature]
    stack: str | None = None  # the communication library that they speak for
    kernel: bool = False


N = r"\d{1,18}"
GID = r"[\da-fA-F]*:[\da-fA-F:.]*"
HOST = r"(?P<host>[\w.-]+)"
DEVICE = r"(?P<dev>[\w.-]*\w)"
PEER = r"(?: ?\[?(?P<peer>[\w.:%-]+?)\]?(?:<\d+>|:\d+\b(?![:.]\w)))?"
RELEASE = r"(?P<release>\d{1,3}\.\d{1,3}\.\d{1,3})"

# Libraries log at a low level the failures that they work around. NCCL also goes on without the port of RAS.
QUIET = (
    r"CCL (?:INFO|TRACE) (?!.*CCL WARN)|UCX +(?:DEBUG|TRACE|INFO|DIAG)|<(?:warn|info|trace|debug)>|NVSHMEM INFO"
    r"|\bras/client_support\.cc:"
)
HARMLESS = (
    rf"{QUIET}|(?:[wW]arning(?!\()|WARNING|(?<![=\w])(?:INFO|DEBUG)\b|\bW\d{{3,4}} |\[W\b|: W |\braise )(?!.*CCL WARN)"
    r"|_CUDA_COMPAT_STATUS="  # in the environment of NVIDIA's containers, where their own driver was not needed
)

# An uncaught exception as PyTorch marks it, and UCX's time stamp.
_LINE_START = re.compile(r"\[rank\d+\]: [\w.]+(?:Error|Exception)|\[\d+\.\d+\] \[[\w.-]+:\d")
_OPEN_SAMPLE = re.compile(
    r"""(?:prompt|question|instruction|answer|completion|generated.text)s?["']? ?[:=] ?\[?"""
    r"""(["'])(?:\\.|(?!\1)[^\\])*$""",
    re.IGNORECASE,
)


def phrases(kind: str, *samples: str, unless: str = HARMLESS) -> list[Signature]:
    """Signatures that need no pattern. Each is written as its sample, with the anchor between «»."""
    return [
        Signature(kind, re.split("[«»]", sample)[1], re.sub("[«»]", "", sample), unless=unless) for sample in samples
    ]


def fields_of(signature: Signature, head: str, tail: str) -> dict[str, str] | None:
    """The fields of a line, given the text on either side of the anchor; None where the signature does not fit."""
    after = re.match(signature.after, tail, re.ASCII)
    if after is None or (signature.unless and re.search(signature.unless, _own_part(head, signature.anchor))):
        return None
    groups = after.groupdict()
    if signature.before:
        before = re.search(signature.before, head, re.ASCII)
        if before is None:
            return None
        groups.update(before.groupdict())
    if is_in_a_sample(head, tail):
        return None
    return {name: value for name, value in (*signature.implies, *groups.items()) if value is not None}


def _own_part(head: str, anchor: str) -> str:
    """Where a line starts in the middle of another writer's, the other's log level says nothing about it."""
    starts = [found.start() for found in _LINE_START.finditer(head + anchor)]
    return head[max(starts, default=0) :]


def is_in_a_sample(head: str, tail: str) -> bool:
    """A logged prompt or answer may quote any error. A quote that never closes was cut by another rank's line."""
    opened = _OPEN_SAMPLE.search(head) if '"' in head or "'" in head else None
    return opened is not None and opened[1] in tail
