"""Files, folders, compressed files and stdin, as chunks of whole lines."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from typing import IO, Any

from fabriccheck.errors import InputError

STDIN = "-"
CHUNK = 1 << 20
LONGEST_LINE = 16 << 20

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_HOLE = re.compile(rb"\0{64,}")  # several nodes appending to one file on NFS leave these
_CONTROLS = bytes(set(range(32)) - set(b"\a\b\t\n\v\f\r\x1b"))


class NotALog(InputError):
    """Fatal for a file that was named, and passed over in a folder."""


class CutShort(Exception):
    """A compressed file broke off. What came before is good."""


def files_in(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [path for name in sorted(names) if os.path.isfile(path := os.path.join(parent, name))]
    return found


def text_blocks(path: str) -> Iterator[bytes]:
    """The file's text in UTF-8, cut anywhere."""
    blocks = _blocks(path)
    first = next(blocks, b"")
    if not first:
        return
    if encoding := _wide_encoding(first):
        for text in codecs.iterdecode(chain([first], blocks), encoding, errors="replace"):
            yield text.encode(errors="replace")
    else:
        _refuse_binary(path, first[:65536])
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks


def whole_lines(path: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Cut after line ends. A progress bar's carriage return counts as one."""
    rest = b""
    for block in blocks:
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
        if end:
            yield rest + memoryview(block)[:end]
            rest = block[end:]
        else:
            rest += block
        if len(rest) > LONGEST_LINE:
            raise NotALog(
                f"{path} has a line of over {LONGEST_LINE >> 20} MiB, so it is no log. Name the job's output."
            )
    if rest:
        yield rest + b"\n"


def plain_spaces(chunk: bytes) -> bytes:
    """A log that was pasted through a ticket or a chat has no-break spaces."""
    return chunk.replace(b"\xc2\xa0", b" ") if b"\xc2" in chunk else chunk


def _blocks(path: str) -> Iterator[bytes]:
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as file:
            yield from _decompressed(path, file)
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror or error}. Name a log, a folder, or - for stdin."
        ) from error


def _decompressed(path: str, file: IO[bytes]) -> Iterator[bytes]:
    start = file.peek(8) if isinstance(file, io.BufferedReader) else b""
    opener = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    if opener is None:
        yield from iter(lambda: file.read(CHUNK), b"")
        return
    block, started = bytearray(), False
    try:
        with opener(file) as stream:
            while piece := stream.read1(CHUNK):  # read() would drop its part of a damaged file
                block += piece
                if len(block) >= CHUNK:
                    yield bytes(block)
                    block, started = bytearray(), True
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if not block and not started:
            raise NotALog(f"{path} is a damaged compressed file ({error}). Copy it again.") from error
        yield bytes(block)
        raise CutShort from error
    yield bytes(block)


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"(?:[\t-~]\0){8}", start):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(?:\0[\t-~]){8}", start) else None


def _refuse_binary(path: str, start: bytes) -> None:
    if _PICKLE.match(start):
        raise NotALog(
            f"{path} is a binary pickle, which can run code and is never loaded. For the flight recorder, "
            "give the JSON of torch._C._distributed_c10d._dump_nccl_trace_json()."
        )
    sample = _HOLE.sub(b"", start)
    controls = len(sample) - len(sample.translate(None, _CONTROLS))
    if not sample or controls > max(7, len(sample) // 20):
        raise NotALog(f"{path} is a binary file, not a log. Name the job's text output, plain or gzipped.")
