"""Kernels and the decorators around them."""

import copy
import functools
import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction, KernelInterface

from ktool.compat.requests import Request, request_made_by
from ktool.compat.values import dtype_name, plain, plain_values
from ktool.variants import Config

CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")

_stock_run = JITFunction.run
_stock_prune = Autotuner.prune_configs


def is_kernel(value: Any) -> bool:
    return isinstance(value, KernelInterface)


def layers(kernel: Any) -> Iterator[Any]:
    """The decorators from the outside in, and last the jit function."""
    while not inspect.isfunction(kernel):
        yield kernel
        kernel = kernel.fn


def jit_function(kernel: Any) -> Any:
    return list(layers(kernel))[-1]


def kernel_name(kernel: Any) -> str:
    return str(jit_function(kernel).fn.__name__)


def parameters(kernel: Any) -> Mapping[str, inspect.Parameter]:
    function = jit_function(kernel)
    return (getattr(function, "signature", None) or inspect.signature(function.fn)).parameters


def constexpr_parameters(kernel: Any) -> list[str]:
    return [name for name, parameter in parameters(kernel).items() if "constexpr" in str(parameter.annotation)]


def with_defaults(kernel: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {name: p.default for name, p in parameters(kernel).items() if p.default is not p.empty}
    return defaults | dict(arguments)


def by_name(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip(parameters(kernel), args, strict=False)) | dict(kwargs)


def autotuners(kernel: Any) -> list[Any]:
    return [layer for layer in layers(kernel) if isinstance(layer, Autotuner)]


def heuristic_names(kernel: Any) -> set[str]:
    return {name for layer in layers(kernel) if isinstance(layer, Heuristics) for name in layer.values}


def apply_heuristics(kernel: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as they reach the next autotuner or, if there is none, the jit function."""
    arguments = dict(arguments)
    for layer in layers(kernel):
        if isinstance(layer, Autotuner):
            break
        for name, heuristic in layer.values.items() if isinstance(layer, Heuristics) else ():
            arguments[name] = heuristic(dict(arguments))
    return arguments


def config_values(config: Any) -> Config:
    return plain_values(config.all_kwargs())


def config_for(autotuner: Any, values: Mapping[str, Any]) -> Any:
    """The autotuner's own Config with these values, hook and all; else a new one."""
    options = {name: value for name, value in values.items() if name in CONFIG_OPTIONS}
    hooks = {config.pre_hook for config in autotuner.configs}
    made = triton.Config(
        {name: value for name, value in values.items() if name not in options},
        pre_hook=hooks.pop() if len(hooks) == 1 else None,  # one that all configs share belongs to the kernel
        **options,
    )
    wanted = config_values(made)
    return next((config for config in autotuner.configs if config_values(config) == wanted), made)


def with_configs(autotuner: Any, configs: Sequence[Any]) -> Any:
    """A copy of `autotuner` that has just these configs, already pruned. The original is left alone."""
    narrowed = copy.copy(autotuner)
    vars(narrowed).update(configs=list(configs), cache={}, early_config_prune=None, perf_model=None)
    return narrowed


def prune(autotuner: Any, configs: Sequence[Any], arguments: Mapping[str, Any], *, rank: bool = True) -> list[Any]:
    """Those of `configs` that `prune_configs_by` keeps. Without `rank`, its performance model has no say."""
    pruner = with_configs(autotuner, configs)
    pruner.nargs = dict(arguments)
    pruner.perf_model = autotuner.perf_model if rank else None
    if autotuner.early_config_prune:
        # Such a function looks in one place or the other, according to how its kernel is usually called.
        pruner.early_config_prune = lambda configs, named, **rest: autotuner.early_config_prune(
            configs, named, **named, **rest
        )
    return list(_stock_prune(pruner, {"grid": None, "warmup": False}))


def tuning_key(autotuner: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What Triton tunes separately for: the values that `key` names, and the dtype of each tensor."""
    values = with_defaults(autotuner, arguments)
    keyed = {name: plain(values[name]) for name in autotuner.keys if name in values and name in autotuner.arg_names}
    return keyed | dtypes(autotuner, values)


def dtypes(kernel: Any, arguments: Mapping[str, Any]) -> dict[str, str]:
    return {name: dtype for name in parameters(kernel) if (dtype := dtype_name(arguments.get(name)))}


@functools.cache
def compile_options() -> list[str]:
    """The names that a launch may pass beside the kernel's own parameters, on any backend."""
    targets = {"nvidia": GPUTarget("cuda", 90, 32), "amd": GPUTarget("hip", "gfx942", 64)}
    backends = (make_backend(target) for name, target in targets.items() if name in triton.backends.backends)
    return sorted({name for backend in backends for name in vars(backend.parse_options({}))})


def request_for(function: Any, arguments: Mapping[str, Any], types: Mapping[str, str] = {}) -> Request:
    """What the JIT asks its cache for when `function` is called this way, by the JIT's own binder."""
    # A copy has no memory of earlier launches, so it always asks.
    fresh = copy.copy(function)
    fresh.device_caches = defaultdict(fresh.create_binder)
    request = request_made_by(lambda: _stock_run(fresh, grid=None, warmup=True, **arguments))
    request.source.fn, function.hash, function.used_global_vals = function, fresh.hash, fresh.used_global_vals
    if not types:
        return request
    request.source.signature = request.source.signature | dict(types)
    return request_made_by(lambda: triton.compile(request.source, request.backend.target, vars(request.options)))


def is_interpreted(function: Any) -> bool:
    """Whether `@triton.jit` made this under TRITON_INTERPRET=1."""
    return not isinstance(function, JITFunction)


def trial_hooks(autotuner: Any) -> tuple[tuple[str, ...], Any, Any]:
    """The arguments to zero before a trial, and the user's pre_hook and post_hook.

    As in Triton, a pre_hook takes the place of reset_to_zero. restore_value is not here: every buffer is restored.
    """
    if autotuner is None:
        return (), None, None
    pre_hook = autotuner.pre_hook if autotuner.user_defined_pre_hook else None
    post_hook = autotuner.post_hook if autotuner.user_defined_post_hook else None
    return () if pre_hook else tuple(autotuner.reset_to_zero), pre_hook, post_hook
