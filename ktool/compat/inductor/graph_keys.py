"""From what torch hashes for a graph's key, to a query of the store."""

import contextlib
import copy
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from ktool.base.digests import digest, digest_bytes
from ktool.compat.inductor.graph_code import GraphCode
from ktool.compat.inductor.graph_conditions import RANKS, present
from ktool.compat.source.traced import OpaqueValueError
from ktool.compat.values import without_addresses
from ktool.errors import describe
from ktool.model.graphs import AUTOGRAD, GraphName, GraphQuery

_CXX, _CXX_UNSET = "cpp.cxx", (None, "g++")
_STRICT_ALIASING = "error_on_custom_op_aliasing"
# A miss over one of these parts of torch's key is put in better words elsewhere.
_TOLD_ELSEWHERE = {
    *("gm", "example_inputs", "system_info", "torch_version", "inductor_config", "autograd_config"),
    *("aot_config", "fx_kwargs", "user_defined_triton_source", "disable_amp"),
}
_LONGEST = 80  # a longer value is of no use in a message


def as_on_any_machine(details: Any, hashed: bytes, dump: Callable[[Any], bytes]) -> tuple[Any, bytes]:
    """`hashed` is what `dump` made of `details`. If they cannot be changed, they hit only where they are the same."""
    with contextlib.suppress(Exception):
        if defaults := dict(_defaults_for(details)):
            vars(changed := copy.copy(details)).update(defaults)
            return changed, dump(changed)
    return details, hashed


def query_for(name: GraphName, torch_key: str, details: Any, hashed: bytes) -> GraphQuery:
    query = GraphQuery(name, torch_key)
    try:
        if details.inductor_config.get("cpp_wrapper") or details.inductor_config.get("fx_wrapper"):
            return replace(query, obstacle="its wrapper is not Python, and names files of this machine")
        decompositions = details.aot_config.decompositions if name.stage == AUTOGRAD else None
        code = GraphCode(details.gm, details.example_inputs, decompositions or {})
        settings = _settings(name.stage) | (present(RANKS) if code.asks_for_the_rank else {})
        return GraphQuery(name, torch_key, digest_bytes(hashed), code.digests, settings, dict(_key_parts(details)))
    except OpaqueValueError as error:
        return replace(query, obstacle=str(error))
    except Exception as error:
        return replace(query, obstacle=f"ktool could not tell what it depends on ({describe(error)})")


def _defaults_for(details: Any) -> Iterator[tuple[str, Any]]:
    """The parts of torch's key that differ between a build machine and a GPU's, as they are when nothing is set."""
    # The compiler becomes a condition of those graphs that turn out to have C++ in them.
    if details.inductor_config.get(_CXX, _CXX_UNSET) != _CXX_UNSET:
        yield "inductor_config", details.inductor_config | {_CXX: _CXX_UNSET}
    # $CI turns this on. It is read when a graph runs, and changes no code.
    if _autograd_settings(details).get(_STRICT_ALIASING):
        with torch._functorch.config.patch({_STRICT_ALIASING: False}):
            settings = torch._functorch.config.save_config()
        yield "autograd_config", settings


def _autograd_settings(details: Any) -> dict[str, Any]:
    return dict(pickle.loads(details.autograd_config)) if hasattr(details, "autograd_config") else {}


def _settings(stage: str) -> dict[str, str]:
    """Dynamo guards on some of these, but that holds only within one process."""
    backends = torch.backends
    found = {"the default dtype": torch.get_default_dtype(), "cuDNN": _on(backends.cudnn.enabled)}
    found["cuDNN's float32 precision"] = backends.cudnn.conv.fp32_precision
    if stage == AUTOGRAD:
        for device in ("cuda", "cpu"):
            is_on = torch.is_autocast_enabled(device)
            found[f"autocast for {device}"] = torch.get_autocast_dtype(device) if is_on else "off"
        for backend in ("flash", "mem_efficient", "cudnn", "math"):
            found[f"{backend} attention"] = _on(getattr(backends.cuda, f"{backend}_sdp_enabled")())
    return {name: str(value) for name, value in found.items()}


def _on(is_on: bool) -> str:
    return "on" if is_on else "off"


def _key_parts(details: Any) -> Iterator[tuple[str, str]]:
    system = details.system_info
    versions = system.get("version", {})
    yield "the GPU", str(system.get("device", {}).get("name"))
    yield "the version of CUDA or HIP", str(versions.get("cuda") or versions.get("hip"))
    yield "the build of Triton", digest(versions.get("triton"))[:12]
    yield "the build of torch", f"{torch.__version__} ({details.torch_version.hex()[:8]})"
    for index, value in enumerate(details.example_inputs):
        yield f"input {index}", _spell_input(value)
    for setting, value in details.inductor_config.items():
        yield f"Inductor's setting {setting}", _spell(value)
    for setting, value in _autograd_settings(details).items():
        yield f"AOTAutograd's setting {setting}", _spell(value)
    for part, value in vars(details).items():
        if part not in _TOLD_ELSEWHERE:
            yield f"torch's {part.strip('_')}", _spell(value)


def _spell_input(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return _spell(value)
    text = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)} on {value.device}"
    text += f" with strides {list(value.stride())}" if value.layout == torch.strided and value.dim() > 1 else ""
    return f"{text} with a gradient" if value.requires_grad else text


def _spell(value: Any) -> str:
    text = without_addresses(repr(sorted(value, key=str) if isinstance(value, set) else value))
    return text if len(text) <= _LONGEST else f"#{digest(text)[:8]}"
