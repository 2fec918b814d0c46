"""Inductor's autotuner, which holds one kernel module's configs: reading it, and standing in for its tuning."""

import contextlib
import functools
import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from ktool.compat import inductor_sources
from ktool.compat.patching import wrap
from ktool.compat.requests import Request, request_made_by
from ktool.compat.values import live, plain_values
from ktool.variants import Config

_MODELS_VARIABLE = "KTOOL_GPU_MODELS"
# On the tuner itself, so that it comes back from a compile worker.
_SETTLED, _TIMES, _LISTED = "_ktool_settled", "_ktool_times", "_ktool_listed"
_REFINEMENTS = ("_combo_sequential_autotune", "coordinate_descent_tuning")


class TunerKeeper(Protocol):
    def stored_config(self, tuner: Any) -> Config | None:
        """The config to use untimed. This may be called in one of Inductor's compile workers."""

    def pick(self, tuner: Any, configs: Sequence[Any], args: Sequence[Any]) -> Any:
        """The best of `configs` for a call with `args`, or None to leave that to Inductor."""

    def before_pick(self, tuner: Any, args: Sequence[Any]) -> AbstractContextManager[None]:
        """Inductor is timing configs on `args`, and `pick` will follow."""

    def observed(self, tuner: Any, config: Any, args: Sequence[Any], time_us: float) -> None:
        """Inductor has tuned a kernel."""


def module_text(tuner: Any) -> str:
    return Path(tuner.filename or tuner.fn.fn.__code__.co_filename).read_text()  # a template has no `filename`


def is_for_gpu(tuner: Any) -> bool:
    return tuner.device_props.type in ("cuda", "hip") and tuner.filename is not None


def is_in_a_graph(tuner: Any) -> bool:
    """Not one that Inductor has made just to time a fusion."""
    return bool(tuner.fn.__name__ != "triton_")


def gpu_model(index: int | None) -> str:
    """A compile worker must not start CUDA, so it is told the names."""
    models = json.loads(os.environ[_MODELS_VARIABLE]) if _MODELS_VARIABLE in os.environ else _gpu_models()
    return str(models[index or 0])


@functools.cache
def _gpu_models() -> list[str]:
    import torch

    return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]


def config_values(config: Any) -> Config:
    from torch._inductor.runtime.triton_heuristics import config_to_dict

    return plain_values(config_to_dict(config))


def live_config(values: Mapping[str, Any], own: Sequence[Any]) -> Any:
    """One of `own` if it can be. Coordinate descent and the scaling of reductions find others."""
    from torch._inductor.runtime.triton_heuristics import config_from_dict

    listed = (config for config in own if config_values(config) == values)
    return next(listed, None) or config_from_dict({name: live(value) for name, value in values.items()})


def config_in_inductors_cache(tuner: Any) -> Config | None:
    is_hit = (tuner.autotune_cache_info or {}).get("autotune_cache_state") == "hit"
    is_final = getattr(tuner.configs[0], "found_by_coordesc", False) or not _descends(tuner)
    return config_values(tuner.configs[0]) if is_hit and is_final else None


def request_for(tuner: Any, config: Any) -> Request:
    if tuner.fn.fn is None:  # it came from a compile worker
        tuner.fn = tuner._reload_kernel().fn
    return request_made_by(lambda: tuner._precompile_config(config))


def named_arguments(tuner: Any, args: Sequence[Any]) -> dict[str, Any]:
    names = [parameter.name for parameter in tuner.fn.params if not parameter.is_constexpr]
    return dict(zip(names, args, strict=False)) | dict(tuner.triton_meta["constants"])


def grid_for(tuner: Any, config: Any, args: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(int, tuner._interpret_args_grid(tuple(args), config)[1]))


def serve_tuners(heuristics: Any, keeper: TunerKeeper) -> None:
    tuners = heuristics.CachingAutotuner

    @wrap(tuners, "__init__")
    def create(original: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> None:
        original(tuner, *args, **kwargs)
        is_pinned = tuner.configs is not kwargs.get("configs", tuner.configs)  # by `autotune_lookup_table`
        if is_for_gpu(tuner) and not is_pinned and (values := keeper.stored_config(tuner)) is not None:
            tuner.configs = [live_config(values, tuner.configs)]
            setattr(tuner, _SETTLED, values)

    @wrap(tuners, "recheck_autotune_cache")
    def recheck(original: Any, tuner: Any, reload_kernel_from_src: Any) -> None:
        """A graph cache has the tuner as it was before it tuned, or with a winner that has since been replaced."""
        fresh = reload_kernel_from_src()
        vars(tuner).pop(_SETTLED, None)
        if (values := getattr(fresh, _SETTLED, None)) is None:
            original(tuner, reload_kernel_from_src=reload_kernel_from_src)
            return
        setattr(tuner, _SETTLED, values)
        tuner.compile_results = [result for result in tuner.compile_results if config_values(result.config) == values]
        if not tuner.compile_results:
            tuner.fn = fresh.fn
            tuner.compile_results = [tuner._precompile_config(live_config(values, ()))]

    @wrap(tuners, "_dynamic_scale_rblock")
    def add_configs(original: Any, tuner: Any) -> None:
        """This is the last step of loading a kernel in the program's own process."""
        if not hasattr(tuner, _SETTLED):
            original(tuner)
        elif tuner.launchers:
            _save_for_inductor(tuner)

    _serve_tuning(tuners, keeper)


def _serve_tuning(tuners: Any, keeper: TunerKeeper) -> None:
    @wrap(tuners, "bench")
    def bench(original: Any, tuner: Any, launcher: Any, /, *args: Any, **kwargs: Any) -> Any:
        milliseconds = original(tuner, launcher, *args, **kwargs)
        vars(tuner).setdefault(_TIMES, {})[repr(config_values(launcher.config))] = milliseconds
        return milliseconds

    @wrap(tuners, "autotune_to_one_config")
    def tune(original: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> None:
        is_last_step = is_for_gpu(tuner) and not _descends(tuner)
        listed = vars(tuner)[_LISTED] = [launcher.config for launcher in tuner.launchers]
        if is_last_step and (config := keeper.pick(tuner, listed, args)):
            tuner.launchers = [next(launcher for launcher in tuner.launchers if launcher.config is config)]
            tuner.reset_to_zero_args(*args, **kwargs)
            setattr(tuner, _SETTLED, config_values(config))
            return
        with descending(tuner, args):
            original(tuner, *args, **kwargs)
        if is_last_step:
            announce(tuner, tuner.launchers[0].config, args)

    def refine(original: Any, tuner: Any, start: Any, /, *args: Any, **kwargs: Any) -> Any:
        if hasattr(tuner, _SETTLED):
            start.config.found_by_coordesc = start.config.found_by_combo_autotune = True
            return start
        with descending(tuner, args):
            best = original(tuner, start, *args, **kwargs)
        if not is_for_gpu(tuner) or not hasattr(tuner, _TIMES):
            return best
        listed = getattr(tuner, _LISTED, [start.config])
        others = [config for config in listed if config_values(config) != config_values(best.config)]
        config = keeper.pick(tuner, [best.config, *others], args)
        if config is None:
            announce(tuner, best.config, args)
            return best
        setattr(tuner, _SETTLED, config_values(config))
        return best if config is best.config else tuner._precompile_config(config).make_launcher()

    def descending(tuner: Any, args: Sequence[Any]) -> AbstractContextManager[None]:
        return keeper.before_pick(tuner, args) if is_for_gpu(tuner) and _descends(tuner) else contextlib.nullcontext()

    def announce(tuner: Any, config: Any, args: Sequence[Any]) -> None:
        milliseconds = vars(tuner).pop(_TIMES, {}).get(repr(config_values(config)), math.inf)
        keeper.observed(tuner, config, args, milliseconds * 1000)

    for name in (name for name in _REFINEMENTS if hasattr(tuners, name)):
        wrap(tuners, name)(refine)


def _descends(tuner: Any) -> bool:
    """Whether coordinate descent goes on from the best listed config."""
    is_exempt = tuner.heuristic_type.name in ("TEMPLATE", "USER_AUTOTUNE", "FIXED")
    return bool(tuner.inductor_meta.get("coordinate_descent_tuning")) and not is_exempt


def _save_for_inductor(tuner: Any) -> None:
    """As if it had tuned, so that `torch.compiler.save_cache_artifacts` has the best config too."""
    if tuner.save_cache_hook:
        launcher = tuner.launchers[0]
        with contextlib.suppress(OSError):
            tuner.save_cache_hook(
                launcher.config, 0, found_by_coordesc=_descends(tuner), triton_cache_hash=launcher.cache_hash
            )


class SourceKeeper(Protocol):
    def loaded(self, text: str) -> None:
        """A graph has this kernel module."""

    def has_fusion_time(self, text: str) -> bool: ...


def watch_sources(async_compile: Any, keeper: SourceKeeper) -> None:
    @wrap(async_compile.AsyncCompile, "triton")
    def load(original: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A graph passes these by position. The callers that name them are about to time an alternative.
        if len(args) > 1 and inductor_sources.kernel_name(args[1]):
            keeper.loaded(args[1])
        elif kwargs.get("kernel_name") == "triton_" and keeper.has_fusion_time(kwargs["source_code"]):
            return async_compile.LambdaFuture(lambda: None)  # see `fuse_in_order`, which keeps this from Inductor
        return original(pool, *args, **kwargs)

    def submit(original: Any, pool: Any, job: Any, /, *args: Any, **kwargs: Any) -> Any:
        if job is async_compile._worker_compile_triton:
            environment = args[1]
            environment[_MODELS_VARIABLE] = json.dumps(_gpu_models())
        return original(pool, job, *args, **kwargs)

    for pools in (async_compile.SubprocPool, async_compile.TrackedProcessPoolExecutor):
        wrap(pools, "submit")(submit)
