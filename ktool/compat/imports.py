"""Acting on a module when the program imports it. Every served process loads this at start-up: keep it light."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

DYNAMO_COMPILER = "torch._dynamo.convert_frame"
DYNAMO_FRAMES = "torch._dynamo.eval_frame"
OPERATOR_LIBRARY = "torch.library"
SAFETENSORS = "safetensors.torch"
KERNEL_TRACING = "torch._higher_order_ops.triton_kernel_wrap"
INDUCTOR = "torch._inductor"
INDUCTOR_TASKS = "torch._inductor.runtime.compile_tasks"
INDUCTOR_TUNER = "torch._inductor.runtime.triton_heuristics"
INDUCTOR_POOL = "torch._inductor.async_compile"
INDUCTOR_CACHES = "torch._inductor.codecache"
INDUCTOR_COMPILER = "torch._inductor.compile_fx"
INDUCTOR_CODEGEN = "torch._inductor.codegen.triton"
INDUCTOR_SCHEDULER = "torch._inductor.scheduler"
INDUCTOR_MULTI_KERNEL = "torch._inductor.codegen.multi_kernel"
INDUCTOR_PADDING = "torch._inductor.fx_passes.pad_mm"
INDUCTOR_BENCHMARKS = "torch._inductor.runtime.benchmarking"
CUDA_GRAPHS = "torch._inductor.cudagraph_trees"
AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"

# These import Triton or torch, so hooks for them may be asked for while they are only half loaded.
_waiting: dict[str, list[Callable[[Any], None]]] = {
    name: []
    for name in (
        "torch",
        DYNAMO_COMPILER,
        DYNAMO_FRAMES,
        OPERATOR_LIBRARY,
        KERNEL_TRACING,
        AUTOGRAD_CACHE,
        INDUCTOR_TASKS,
        INDUCTOR_TUNER,
        INDUCTOR_POOL,
        INDUCTOR_CACHES,
        INDUCTOR_COMPILER,
        INDUCTOR_CODEGEN,
        INDUCTOR_SCHEDULER,
        INDUCTOR_MULTI_KERNEL,
        INDUCTOR_PADDING,
        INDUCTOR_BENCHMARKS,
        SAFETENSORS,
    )
}
_preceding: dict[str, list[Callable[[], None]]] = {}
_waiting_by_last_part: dict[str, list[Callable[[Any], None]]] = {}
_loading: set[str] = set()


def when_imported(name: str, action: Callable[[Any], None]) -> None:
    """Call `action` with the module: now if it is loaded, else right after its import."""
    if name in sys.modules and name not in _loading:
        action(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(action)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def when_any_imported_as(last_part: str, action: Callable[[Any], None]) -> None:
    """Call `action` right after each later import of a module with this name, in any package or in none."""
    _waiting_by_last_part.setdefault(last_part, []).append(action)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def before_import(name: str, action: Callable[[], None]) -> None:
    """Call `action` just before the module runs, if it is still to be imported."""
    _preceding.setdefault(name, []).append(action)
    when_imported(name, lambda module: None)


def when_missing(name: str, action: Callable[[], None]) -> None:
    """Call `action` once the program has imported a package that should hold this module, and does not."""
    package = name.rpartition(".")[0]
    if not package or name in sys.modules:
        return

    def look_in(module: Any) -> None:
        from importlib.machinery import PathFinder

        if name not in sys.modules and not PathFinder.find_spec(name, getattr(module, "__path__", [])):
            action()

    when_missing(package, action)
    when_imported(package, look_in)


class _Finder:
    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # Another hook of this kind may ask every finder in its turn, this one included.
        is_awaited = name in _waiting or name.rpartition(".")[2] in _waiting_by_last_part
        if not is_awaited or name in self._finding:
            return None
        self._finding.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec: Any = next(filter(None, specs), None)
        finally:
            self._finding.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        name = module.__spec__.name
        _loading.add(name)
        try:
            for prepare in _preceding.pop(name, ()):
                prepare()
            self._loader.exec_module(module)
        finally:
            _loading.discard(name)
        for action in (*_waiting.pop(name, ()), *_waiting_by_last_part.get(name.rpartition(".")[2], ())):
            action(module)


_finder = _Finder()


def is_inductors_compile_worker() -> bool:
    return "/_inductor/compile_worker/" in "".join(sys.argv[:1])


def restart_inductor_workers() -> None:
    """Have Inductor start its compile workers anew, in the present environment, when it next needs them."""
    if async_compile := sys.modules.get(INDUCTOR_POOL):
        async_compile.shutdown_compile_workers()
