"""Whether a launch has a dot product, which may round float32 operands to tf32. This runs in a worker."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ktool.compat.functions.running import launches_offered_to
from ktool.compat.jit import kernels, pipeline
from ktool.compat.jit.binder import request_for
from ktool.compat.jit.requests import Request, constants_in
from ktool.compat.source.closure import Closure


def finder_for(request: Request) -> Callable[[], bool]:
    """Making the IR takes a while, and few comparisons need the answer. This can be sent to another process."""
    return functools.partial(_in_variant, replace(request, again=None))


def _in_variant(request: Request) -> bool:
    try:
        return pipeline.has_dot(request)
    except Exception:  # The binary was compiled with state of the script's that this process lacks.
        return _is_named_in(Closure(request.kernel, constants_in(request.ast)))


def in_source(function: Any, arguments: Mapping[str, Any]) -> bool:
    """For a launch that has no one IR to look at."""
    return _is_named_in(Closure(function, kernels.constant_functions(function, arguments).values()))


def in_call(run: Callable[[], object]) -> bool:
    """Runs a function, and looks at what it launches."""
    launches: list[tuple[Any, dict[str, Any]]] = []

    def note(kernel: Any, arguments: dict[str, Any], grid: Any) -> bool:
        launches.append((kernel, arguments))
        return False

    with launches_offered_to(note):
        run()
    # The interpreter's launches are not seen.
    return not launches or any(_in_launch(*launch) for launch in launches)


def _in_launch(kernel: Any, arguments: Mapping[str, Any]) -> bool:
    function = kernels.jit_function(kernel)
    return _in_variant(request_for(function, arguments)) if kernel is function else in_source(function, arguments)


def _is_named_in(closure: Closure) -> bool:
    names = closure.attributes | closure.library_names
    return any(name.startswith("dot") or "mma" in name.split("_") for name in names)
