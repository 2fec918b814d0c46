"""Telling traces apart by their content."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from ktool.compat import inductor_sources
from ktool.errors import InputError
from ktool.store.store import MARKER
from ktool.traces.execution import is_execution_trace, read_execution_trace
from ktool.traces.inductor import Trace
from ktool.traces.inductor_files import read_modules, read_store, read_text
from ktool.traces.runnable import RunnableGraph, is_runnable_graph
from ktool.traces.tritonparse import is_tritonparse_log, read_tritonparse

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


def read_trace(path: Path) -> Trace | None:
    """None if `path` is something else."""
    if path.is_dir():
        return _read_folder(path)
    start = _start_of(path)
    if is_tritonparse_log(start):
        return read_tritonparse(path, [(path, _lines(path))])
    if is_execution_trace(start):
        return read_execution_trace(path, "".join(_lines(path)))
    if b'"traceEvents"' in start or b'"schemaVersion"' in start:
        raise InputError(f"{path}: a profiler's timeline has no kernel sources. Record an execution trace instead.")
    text = read_text(path)
    if is_runnable_graph(text):
        return RunnableGraph(path, text)
    if inductor_sources.is_wrapper(text) and not inductor_sources.kernel_name(text):
        raise InputError(f"{path}: this graph has no Triton kernel for a GPU. Give one that was compiled for CUDA.")
    return read_modules(path)


def _read_folder(folder: Path) -> Trace | None:
    if (folder / MARKER).is_file():
        return read_store(folder)
    logs = [file for file in sorted(folder.glob("*.ndjson*")) if is_tritonparse_log(_start_of(file))]
    return read_tritonparse(folder, ((log, _lines(log)) for log in logs)) if logs else read_modules(folder)


def _start_of(path: Path) -> bytes:
    return "".join(line[:4096] for line, _ in zip(_lines(path), range(20), strict=False)).encode()


def _lines(path: Path) -> Iterator[str]:
    """Of a plain or a compressed file. One that is cut off ends in part of a line, as a plain one would."""
    import zstandard

    with path.open("rb") as file:
        magic = file.peek(4)
        stream: IO[bytes] = file
        if magic.startswith(_GZIP):
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=file))
        elif magic.startswith(_ZSTD):
            stream = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True))
        try:
            yield from (line.removeprefix(codecs.BOM_UTF8).decode(errors="replace") for line in stream)
        except EOFError:
            yield "{"
        except (gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
            raise InputError(f"{path}: it cannot be unpacked ({error}). Copy it again.") from None
