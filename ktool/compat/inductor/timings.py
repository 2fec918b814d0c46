"""The timings by which Inductor decides what code to generate: which template, what to fuse, and whether to pad."""

import contextlib
import math
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from ktool.base.digests import digest
from ktool.compat.hooks import Call, HookGroup
from ktool.compat.imports import (
    INDUCTOR_BENCHMARKS,
    INDUCTOR_CACHES,
    INDUCTOR_CODEGEN,
    INDUCTOR_MULTI_KERNEL,
    INDUCTOR_PADDING,
    INDUCTOR_POOL,
    INDUCTOR_SCHEDULER,
)
from ktool.compat.inductor import generated_code
from ktool.compat.inductor.compile_pool import LOAD_KERNEL
from ktool.compat.inductor.padding import is_likely_padded

TEMPLATE_HOOKS = HookGroup("serve the timings of Inductor's templates")
FUSION_HOOKS = HookGroup("serve the timings of Inductor's fusions", uses=[f"{INDUCTOR_POOL}:LambdaFuture"])
MULTI_KERNEL_HOOKS = HookGroup("serve the timings of Inductor's multi-kernels")
PADDING_HOOKS = HookGroup("serve Inductor's choices of padding")
TRIAL_HOOKS = HookGroup("count Inductor's trials")

_FUSION, _PADDING = "fusion", "pad_mm"
_COMPILING = "_ktool_compiling"
_timing = threading.local()


@dataclass(frozen=True)
class TimingQuery:
    operator: str
    key: str
    alternatives: tuple[str, ...]
    modules: tuple[str, ...] = ()  # the text of those that are Triton kernels
    operands: str = ""  # of a matmul that may be padded


class TimingKeeper(Protocol):
    def recall(self, query: TimingQuery) -> dict[str, Any] | None:
        """A result for each alternative, or None to have Inductor find out."""

    def keep(self, query: TimingQuery, results: dict[str, Any], *, timed: bool) -> dict[str, Any]:
        """Returns the results to go on with, which may be another rank's. If not `timed`, Inductor had them cached."""


def serve_timings(keeper: TimingKeeper) -> None:
    for hooks in (TEMPLATE_HOOKS, FUSION_HOOKS, MULTI_KERNEL_HOOKS, PADDING_HOOKS):
        hooks.install(keeper)


# Inductor asks first with every choice, and times only those that then compile. The others are kept as failures, so
# that a later run finds its first query answered and compiles none.
_offered: defaultdict[tuple[str, str], WeakKeyDictionary[Any, str]] = defaultdict(WeakKeyDictionary)


@TEMPLATE_HOOKS.hook(
    f"{INDUCTOR_CACHES}:PersistentCache.lookup", "self", "choices", "op", "inputs", "benchmark", "hint_override"
)
def _time_templates(
    keeper: TimingKeeper, lookup: Call, cache: Any, choices: Any, op: str, inputs: str, benchmark: Any, hint: Any
) -> Any:
    if not choices or "'cuda'" not in inputs:
        return lookup()
    texts = {choice: _text_of(choice) for choice in choices}
    names = {choice: _name_of(choice, text) for choice, text in texts.items()}
    key = digest(inputs, hint, _matmul_settings())
    query = TimingQuery(op, key, tuple(names.values()), tuple(filter(None, texts.values())))
    results = keeper.recall(query)
    if results is None and benchmark is None:
        _offered[op, key].update(names)
        return lookup()
    if results is None:
        timed = []

        def time(*args: Any, **kwargs: Any) -> Any:
            timed.append(True)
            return benchmark(*args, **kwargs)

        timings = lookup(benchmark=time)
        results = {name: None for choice, name in _offered[op, key].items() if choice.failed}
        results |= {name: _finite(timings[choice]) for choice, name in names.items()}
        results = keeper.keep(query, results, timed=bool(timed))
    return {choice: _milliseconds(results[name]) for choice, name in names.items()}


def _text_of(choice: Any) -> str:
    path = getattr(getattr(choice, "bmreq", None), "module_path", None)
    text = Path(path).read_text() if path else ""
    return text if generated_code.kernel_name(text) else ""


def _name_of(choice: Any, text: str) -> str:
    """Inductor's own name for a Triton choice differs from rank to rank."""
    return f"{choice.name.rstrip('_0123456789')}-{generated_code.identity(text or choice.hash_key())[:16]}"


def _matmul_settings() -> list[Any]:
    import torch

    return [torch.backends.cuda.matmul.fp32_precision, torch.__version__]


def _fusion_query(text: str) -> TimingQuery:
    return TimingQuery(_FUSION, generated_code.identity(text), ("ms",))


@FUSION_HOOKS.hook(f"{INDUCTOR_CODEGEN}:TritonScheduling.benchmark_codegened_module", "self", "mod")
def _time_fusion(keeper: TimingKeeper, benchmark: Call, scheduling: Any, module: Any) -> Any:
    if compiling := vars(module).pop(_COMPILING, None):
        with contextlib.suppress(Exception):  # Inductor meets the same failure below, and handles it
            compiling.result()
    text = Path(module.__file__).read_text()
    if benchmark.kwargs.get("skip_perf_cache") or not generated_code.kernel_name(text):
        return benchmark()
    query = _fusion_query(text)
    if (results := keeper.recall(query)) is not None:
        return _milliseconds(results["ms"]), module.__file__
    timed = not Path(module.__file__).with_suffix(".kernel_perf").exists()
    milliseconds, path = benchmark()
    return _milliseconds(keeper.keep(query, {"ms": _finite(milliseconds)}, timed=timed)["ms"]), path


@FUSION_HOOKS.hook(f"{INDUCTOR_SCHEDULER}:Scheduler.compile_kernel")
def _fuse_in_order(keeper: TimingKeeper, compile_kernel: Call) -> Any:
    """Inductor tries fusions as their compiles end, so the same timings can give other kernels in the next run.

    It is told that there is nothing to wait for, as with one compile thread. Its workers still compile ahead.
    """
    future, module = compile_kernel()
    setattr(module, _COMPILING, future)
    return None, module


@FUSION_HOOKS.hook(LOAD_KERNEL, "self", "kernel_name", "source_code")
def _skip_timed_fusion(keeper: TimingKeeper, load: Call, pool: Any, name: str, text: str) -> Any:
    """A fusion whose timing is stored need not be compiled. `_fuse_in_order` keeps this future from Inductor."""
    if load.kwargs.get("kernel_name") == "triton_" and keeper.recall(_fusion_query(text)):
        return sys.modules[INDUCTOR_POOL].LambdaFuture(lambda: None)
    return load()


@MULTI_KERNEL_HOOKS.hook(f"{INDUCTOR_MULTI_KERNEL}:MultiKernelCall.benchmark_sub_kernels", "self")
def _time_multi_kernel(keeper: TimingKeeper, benchmark: Call, multi_kernel: Any) -> list[float]:
    """With `triton.multi_kernel`, a reduction is generated in several ways, and its first call times them."""
    names = tuple(digest(tuner.fn.src, tuner.size_hints)[:16] for tuner in multi_kernel.kernels)
    query = TimingQuery("multi_kernel", digest(names), names)
    if (results := keeper.recall(query)) is None:
        results = keeper.keep(query, dict(zip(names, map(_finite, benchmark()), strict=True)), timed=True)
    return [_milliseconds(results[name]) for name in names]


def _padding_query(key: str) -> TimingQuery:
    return TimingQuery(_PADDING, digest(key), ("pads",), operands=key)


@PADDING_HOOKS.hook(f"{INDUCTOR_PADDING}:get_cached_should_pad", "key")
def _recall_padding(keeper: TimingKeeper, read: Call, key: str) -> Any:
    if (results := keeper.recall(_padding_query(key))) is not None:
        return results["pads"]
    if (pads := read()) is not None:
        keeper.keep(_padding_query(key), {"pads": pads}, timed=False)
    return pads


@PADDING_HOOKS.hook(f"{INDUCTOR_PADDING}:set_cached_should_pad", "key", "value")
def _keep_padding(keeper: TimingKeeper, write: Call, key: str, pads: bool) -> None:
    write()
    keeper.keep(_padding_query(key), {"pads": bool(pads)}, timed=True)


def guess(query: TimingQuery) -> dict[str, Any]:
    """With no GPU: take the first choice, which is the library's kernel if there is one, and do not fuse."""
    if query.operator == _PADDING:
        return {"pads": is_likely_padded(query.operands)}
    if query.operator == _FUSION:
        return {"ms": 0.0}
    return {name: 1.0 + place for place, name in enumerate(query.alternatives)}


def _finite(milliseconds: float) -> float | None:
    return milliseconds if math.isfinite(milliseconds) else None


def _milliseconds(result: float | None) -> float:
    return math.inf if result is None else result


@TRIAL_HOOKS.hook(f"{INDUCTOR_BENCHMARKS}:*.benchmark_gpu")
def _count_trial(on_trial: Callable[[], None], benchmark: Call) -> Any:
    """All of Inductor's timing ends in this method, whatever it is for. One class's may call another's."""
    if getattr(_timing, "inside", False):
        return benchmark()
    on_trial()
    _timing.inside = True
    try:
        return benchmark()
    finally:
        _timing.inside = False
