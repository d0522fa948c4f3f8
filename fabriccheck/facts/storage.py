"""The snapshot file: JSON Lines, a header and then a line per node.

The header holds no count of the nodes, because people filter and append lines with text tools.
"""

from __future__ import annotations

import codecs
import gc
import gzip
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from io import BufferedReader
from typing import Any

import msgspec

from fabriccheck import __version__
from fabriccheck.errors import InputError
from fabriccheck.facts.decoding import NodeDecoder
from fabriccheck.facts.merge import merged, parse_time
from fabriccheck.facts.reading import input_name, open_input
from fabriccheck.facts.snapshot import Snapshot
from fabriccheck.files import atomic_write
from fabriccheck.text import printable

FORMAT_VERSION = 1
VERSION_KEY = "snapshot_version"

MAX_LINE_BYTES = 32 * 2**20
MAX_SNAPSHOT_BYTES = 2 * 2**30  # of one file, decompressed
MAX_LINES = 250_000
MAX_GZIP_RATIO = 400  # copies of one node reach about 150; a bomb is refused long before it has been unpacked

_GZIP_FIRST_BYTE = b"\x1f"  # a pipe need not have more ready, and no JSON starts with it
_BUFFER_BYTES = 2**20
_BROKEN_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SAVE_AGAIN = "Copy the file again, or make a new one with `fabriccheck run --save FILE`."


def save_snapshot(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    header = {VERSION_KEY: FORMAT_VERSION, "fabriccheck_version": __version__, **msgspec.structs.asdict(snapshot)}
    del header["nodes"]
    zipped = os.fspath(path).lower().endswith(".gz")
    with (
        atomic_write(path) as file,
        gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) if zipped else nullcontext(file) as lines,
    ):
        for record in (header, *snapshot.nodes):
            lines.write(_encode(record) + b"\n")


def load_snapshots(paths: Sequence[str | os.PathLike[str]]) -> Snapshot:
    """Read and merge snapshots. "-" is standard input."""
    decoder = NodeDecoder()
    with _collector_paused():
        return merged([snapshot for path in paths for snapshot in _read(os.fspath(path), decoder)])


def _encode(record: object) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:  # an argument or a variable held bytes that are not UTF-8
        return json.dumps(msgspec.to_builtins(record), ensure_ascii=False).encode(errors="replace")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Records form no cycles, so collecting while millions are made is wasted time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read(path: str, decoder: NodeDecoder) -> list[Snapshot]:
    """A file holds several snapshots where they were joined with cat."""
    name = input_name(path)
    snapshots: list[Snapshot] = []
    with open_input(path, "snapshot") as file:
        for number, line in _lines(file, name):
            place = f"{name}, line {number}"
            if not snapshots:
                snapshots.append(_header(line, place))
                continue
            try:
                snapshots[-1].nodes.append(decoder.decode(line))
            except _BROKEN_JSON as error:
                if VERSION_KEY not in _as_object(line):
                    raise _damaged(place, "this node's line", error) from error
                snapshots.append(_header(line, place))
    if not any(snapshot.nodes for snapshot in snapshots):
        raise InputError(f"{name}: the snapshot {'holds no nodes' if snapshots else 'is empty'}. {_SAVE_AGAIN}")
    return snapshots


def _lines(file: BufferedReader, name: str) -> Iterator[tuple[int, bytes]]:
    """Yield the lines that are not blank, with their numbers."""
    zipped = file.peek(1).startswith(_GZIP_FIRST_BYTE)
    source: Any = gzip.GzipFile(fileobj=file) if zipped else file
    stream = BufferedReader(source, _BUFFER_BYTES)
    number = size = 0
    measurable = zipped and file.seekable()
    try:
        while line := stream.readline(MAX_LINE_BYTES + 1):
            number += 1
            size += len(line)
            if excess := _excess(len(line), size, number, file.tell() if measurable else size):
                raise InputError(f"{name}, line {number}: {excess}, which is the limit. Is this the right file?")
            line = line.removeprefix(codecs.BOM_UTF8)
            if line and not line.isspace():
                yield number, line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise _damaged(name, "the gzip stream", error) from error


def _excess(line_bytes: int, total_bytes: int, lines: int, stored_bytes: int) -> str | None:
    if line_bytes > MAX_LINE_BYTES:
        return f"the line is longer than {MAX_LINE_BYTES // 2**20} MiB"
    if total_bytes > MAX_SNAPSHOT_BYTES:
        return f"the snapshot is larger than {MAX_SNAPSHOT_BYTES // 2**20:,} MiB"
    if total_bytes > max(2 * MAX_LINE_BYTES, MAX_GZIP_RATIO * stored_bytes):
        return f"the snapshot unpacks to more than {MAX_GZIP_RATIO} times its size"
    if lines > MAX_LINES:
        return f"the snapshot has more than {MAX_LINES:,} lines"
    return None


def _as_object(line: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(line, type=dict[str, Any])
    except _BROKEN_JSON:
        return {}


def _header(line: bytes, place: str) -> Snapshot:
    header = _as_object(line)
    version = header.get(VERSION_KEY)
    if type(version) is not int or version < 1:
        raise InputError(f"{place}: {_why_no_header(line, header)}")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{place}: the snapshot has format version {version}, and fabriccheck {__version__} reads up to "
            f"version {FORMAT_VERSION}. Upgrade fabriccheck."
        )
    try:
        snapshot = msgspec.convert({"collected_at": None, **header, "nodes": []}, Snapshot)
        parse_time(snapshot.collected_at)
    except msgspec.ValidationError as error:
        raise _damaged(place, "the header", error) from error
    return snapshot


def _why_no_header(line: bytes, found: dict[str, Any]) -> str:
    if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"{\0", b"\0{")):
        return "the file is in UTF-16, and a snapshot is UTF-8. Convert it with `iconv -f UTF-16 -t UTF-8`."
    if VERSION_KEY in found:
        return f"the header's {VERSION_KEY} is not a version number. {_SAVE_AGAIN}"
    if VERSION_KEY.encode() in line:
        return f"the header is cut off, or is not a JSON object on a line of its own. {_SAVE_AGAIN}"
    if "name" in found:
        return "the snapshot's header is missing. Keep the first line when you filter or sort a snapshot."
    if "verdict" in found:
        return "this is a report, not a snapshot. Make a snapshot with `fabriccheck run --save FILE`."
    if line.strip() in (b"{", b"["):
        return (
            "this is indented JSON, and a snapshot has one record per line. If it was a snapshot, undo that with "
            "`jq -c`; if it is a report, make a snapshot with `fabriccheck run --save FILE`."
        )
    return "this is not a snapshot's header. `fabriccheck run --save FILE` makes a snapshot; an inventory goes with -i."


def _damaged(place: str, part: str, error: Exception) -> InputError:
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else printable(str(error)[:200])
    return InputError(f"{place}: {part} is cut off or damaged ({cause}). {_SAVE_AGAIN}")
