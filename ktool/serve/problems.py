"""What identifies a tuning problem, in the same way for the tuner and for a served program."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ktool.compat import inductor_sources, inductor_tuners, kernels
from ktool.compat.closure import Closure, text_digest
from ktool.digests import canonical, digest
from ktool.store.records import Problem


def problem_of(kernel: Any, tuning_key: dict[str, Any]) -> Problem:
    function, name = kernels.jit_function(kernel), kernels.kernel_name(kernel)
    if kernels.is_interpreted(function):
        return Problem(name, "", "", tuning_key, "")
    own = [kernels.config_values(config) for autotuner in kernels.autotuners(kernel) for config in autotuner.configs]
    space = digest(sorted(own, key=canonical))
    return Problem(name, Closure(function).source, text_digest(function), tuning_key, space)


def tuners_problem(tuner: Any) -> Problem:
    """Inductor tunes each of its modules once, and their text has all that the configs depend on."""
    source = inductor_sources.identity(inductor_tuners.module_text(tuner))
    return Problem(tuner.fn.__name__, source, text_digest(tuner.fn), dict(tuner.size_hints or {}), "")


def autotuners_problem(autotuner: Any, arguments: dict[str, Any], pruned: Sequence[Any]) -> Problem:
    """`pruned` is what the call leaves of the kernel's own configs."""
    problem = problem_of(autotuner, kernels.tuning_key(autotuner, arguments))
    spelling = kernels.stock_spelling(autotuner, arguments, pruned)
    return replace(problem, constants=kernels.constants(autotuner, arguments), stock_spelling=spelling)
