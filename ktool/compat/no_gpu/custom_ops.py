"""Operators that a program defines in Python, made to run their CUDA implementation under `FakeCudaMode`."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch._library.fake_impl import FakeImplHolder

from ktool.compat.no_gpu.cuda_mode import FakeCudaMode
from ktool.compat.no_gpu.cuda_operators import library_for, operator_named
from ktool.compat.no_gpu.tensor_marks import is_host, tensors_in, without_cuda_mode
from ktool.compat.patching import wrap

_GENERIC = "CompositeExplicitAutograd"
_TORCHS_OWN = ("aten", "prims")


def route_custom_ops(cuda_mode: FakeCudaMode, on_replaced_operator: Callable[[], None]) -> None:
    """`on_replaced_operator` is called when a library overrides one of torch's own for CUDA, which cannot be routed."""
    registered: defaultdict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    routed: set[tuple[str, str]] = set()

    @wrap(torch.library.Library, "impl")
    def register(original: Any, library: Any, name: Any, function: Any, dispatch_key: str = "", **options: Any) -> Any:
        key = dispatch_key or library.dispatch_key
        if library.ns in _TORCHS_OWN and key == "CUDA":
            on_replaced_operator()
        is_relevant = key in ("CUDA", "CPU", "Meta", _GENERIC) and not options.get("with_keyset")
        if library.ns in _TORCHS_OWN or not is_relevant or function is torch.library.fallthrough_kernel:
            return original(library, name, function, dispatch_key, **options)
        operator = library.ns, str(getattr(name, "__name__", name)).rpartition("::")[2].removesuffix(".default")
        registered[operator][key] = function
        # A fake or a CPU kernel alone changes nothing. The operator may well have others in C++, as torchvision's do.
        if operator not in routed and key in ("CUDA", _GENERIC):
            routed.add(operator)
            dispatch = _dispatcher(cuda_mode, operator, registered[operator])
            with warnings.catch_warnings(action="ignore"):  # torch warns of a kernel that takes another's place.
                for backend in cuda_mode.dispatch_keys:
                    original(library_for(library.ns), name, dispatch, backend, allow_override=True)
        if operator not in routed or key not in cuda_mode.dispatch_keys:
            original(library, name, function, dispatch_key, **options | {"allow_override": True})
        return None

    @wrap(FakeImplHolder, "register")
    def register_fake(original: Any, holder: Any, *args: Any, **options: Any) -> Any:
        # With meta tensors, torch would mistake the routing for a fake that the operator already has.
        is_routed = tuple(holder.qualname.split("::")) in routed
        return original(holder, *args, **options | ({"allow_override": True} if is_routed else {}))


def _dispatcher(cuda_mode: FakeCudaMode, operator: tuple[str, str], by_key: dict[str, Any]) -> Callable[..., Any]:
    def first(*keys: str) -> Any:
        return next((by_key[key] for key in keys if key in by_key), None)

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        with without_cuda_mode():
            tensors = tensors_in((args, kwargs))
            is_traced = cuda_mode.is_suspended and all(tensor.device.type != "cpu" for tensor in tensors)
            on_host = all(map(is_host, tensors))
        if not is_traced:
            kernel = first("CPU", _GENERIC, "CUDA") if on_host else first("CUDA", _GENERIC)
            return (kernel if cuda_mode.is_suspended else cuda_mode.around(kernel))(*args, **kwargs)
        if fake := first("Meta", _GENERIC):
            return fake(*args, **kwargs)
        # torch needs no fake for an operator that only changes its arguments.
        if operator_named(operator[0], *operator[1].split("."))._schema.returns:
            raise NotImplementedError(f"{'::'.join(operator)} has no fake implementation")
        return None

    return dispatch
