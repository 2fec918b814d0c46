"""Reading a PyTorch execution trace, with the folder of kernel sources beside it."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ktool.errors import InputError
from ktool.traces.arguments import TensorSpec
from ktool.traces.inductor import InductorTrace, distinct
from ktool.traces.inductor_files import read_text

_SHAPES = "Profile with record_shapes=True"
_SOURCES = (
    "Record it with ExecutionTraceObserver().set_extra_resource_collection(True), or with "
    "ENABLE_PYTORCH_EXECUTION_TRACE_EXTRAS=1, and keep that folder beside the trace, under that name."
)
_DTYPES = {
    "c10::Half": "float16",
    "float": "float32",
    "double": "float64",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short int": "int16",
    "short": "int16",
    "int": "int32",
    "long int": "int64",
    "long": "int64",
}


def is_execution_trace(start: bytes) -> bool:
    return start.lstrip().startswith(b"{") and re.search(rb'"schema":\s*"[^"]*chakra|"ctrl_deps":', start) is not None


def read_execution_trace(path: Path, text: str) -> InductorTrace:
    nodes, is_cut_off = _nodes(path, text)
    launches = [(node, file) for node in nodes if (file := _attribute(node, "kernel_file"))]
    stem = re.sub(r"(?i)\.json(\.gz|\.zst)?$", "", path.name)
    resources = path.with_name(f"{stem}_resources")
    if not launches:
        if not any(node.get("name", "").startswith("triton_") for node in nodes):
            raise InputError(
                f"{path}: it has no launch of Inductor's. Trace a program that uses torch.compile on a GPU."
            )
        raise InputError(f"{path}: its launches name no kernel file and no argument. {_SHAPES}.")
    files = {file: resources / Path(file).name for _, file in launches}
    if missing := [file.name for file in files.values() if not file.is_file()]:
        what = f"lacks {len(missing)} of {len(files)} kernel sources" if resources.is_dir() else "is missing"
        raise InputError(f"{path}: {resources} {what}. {_SOURCES}")
    texts = {name: read_text(file) for name, file in files.items()}
    try:
        calls = {_outline(node, file): (texts[file], _arguments(node["inputs"])) for node, file in launches}
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path}: the arguments of its launches cannot be read. {_SHAPES}.") from None
    notes = [f"{path} is cut off, and its last node is left out."] * is_cut_off
    if not (kernels := distinct(texts.values())):
        raise InputError(f"{resources}: these are not the sources of Inductor's GPU kernels. {_SOURCES}")
    return InductorTrace(path, kernels, list(calls.values()), notes=notes)


def _nodes(path: Path, text: str) -> tuple[list[dict[str, Any]], bool]:
    """One at a time, since a program that was killed leaves the list open."""
    start = re.search(r'"nodes":\s*\[', text)
    if not start:
        raise InputError(f"{path}: it has no nodes. Record it again.")
    nodes: list[dict[str, Any]] = []
    place, decoder = start.end(), json.JSONDecoder(strict=False)
    between = re.compile(r"[\s,]*")
    while (gap := between.match(text, place)) and not text.startswith("]", gap.end()):
        try:
            node, place = decoder.raw_decode(text, gap.end())
        except ValueError as error:
            if '"finish_ts"' in text[-200:]:
                raise InputError(f"{path}: this is not valid JSON ({error}). Record it again.") from None
            return nodes, True
        nodes.append(node)
    return nodes, False


def _attribute(node: dict[str, Any], name: str) -> Any:
    return next((attribute["value"] for attribute in node.get("attrs", ()) if attribute["name"] == name), None)


def _outline(node: dict[str, Any], file: str) -> str:
    return json.dumps([file, node["inputs"]["shapes"]])


def _integers(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(int, values))


def _arguments(inputs: dict[str, Any]) -> list[Any]:
    # Only tensors have strides for certain, and the last value is the stream.
    strides: Iterator[list[int]] = (listed for listed in inputs["strides"] if listed)
    values: list[Any] = []
    for value, shape, kind in list(zip(inputs["values"], inputs["shapes"], inputs["types"], strict=True))[:-1]:
        if tensor := re.fullmatch(r"Tensor\((.+)\)", kind):
            dtype = _DTYPES.get(tensor[1]) or tensor[1].removeprefix("c10::").lower()
            _, storage, offset, *_ = value
            values.append(
                TensorSpec(dtype, _integers(shape), _integers(next(strides) if shape else ()), int(offset), storage)
            )
        else:
            values.append(None if kind == "None" else value)
    return values
