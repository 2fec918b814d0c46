"""Running, checking and timing a function with each of its configs. This runs in a worker."""

import functools
import math
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ktool.build.function_space import FunctionSpace
from ktool.compat.functions import values
from ktool.compat.functions.running import fresh_memory_filled
from ktool.errors import InputError, failure_in_user_code, suggest
from ktool.model.launches import FunctionCall
from ktool.tune.trials import REFERENCE, Trial
from ktool.tune.worker import dots, given_binaries
from ktool.tune.worker.buffers import Buffers
from ktool.tune.worker.call_timer import CallTimer, Stretches, microseconds_of
from ktool.tune.worker.compare import Tolerance, are_identical
from ktool.tune.worker.trial_runner import flush_buffer

_RESULT = "result"


class FunctionRunner:
    """The function launches its kernels through Triton's own JIT, as it will in the program."""

    def __init__(self, call: FunctionCall, torch_device: str) -> None:
        self.space, self._torch_device = FunctionSpace(call), torch_device
        self.buffers = Buffers(values.tensors_in(call.arguments))
        given_binaries.forget()
        self._has_run: set[int] = set()
        self._last_accepted: dict[str, Any] = {}
        own = self._outputs_of(self.space.run_own)
        self._expected = self._run_reference(own) if call.checks.reference else own
        self._require_something_to_check()
        dtypes = [tensor.dtype for tensor in (*self.buffers.tensors.values(), *own.values())]
        self._tolerance = Tolerance.of(call.checks, dtypes)

    def load(self, index: int, key: str, files: Mapping[str, bytes]) -> None:
        given_binaries.give(key, files)

    def check(self, index: int, name: str, groups: Mapping[str, int]) -> Trial:
        outputs = self._run_for_outputs(index)
        # Many configs agree to the bit, which is much quicker to see than that they are close.
        if not (self._last_accepted and are_identical(outputs, self._last_accepted)):
            if difference := self._difference(index, outputs):
                judge = "the reference" if self.space.call.checks.reference else "the chooser's own answer"
                return Trial(fault=f"against {judge}, {difference}")
            self._last_accepted = outputs
        return Trial(group=REFERENCE)

    def time(self, indices: Sequence[int], repeats: int) -> dict[int, list[float]]:
        """Microseconds for each call, with a cold L2 cache. Configs take turns, so drift affects them alike."""
        for index in set(indices) - self._has_run:
            self._run_for_outputs(index)
        calls: dict[int, list[Stretches]] = {index: [] for index in indices}
        for _ in range(repeats):
            for index in indices:
                calls[index].append(self._timer.time(functools.partial(self.space.run, self.space.configs[index])))
        torch.cuda.synchronize()
        return {index: list(map(microseconds_of, timed)) for index, timed in calls.items()}

    @functools.cached_property
    def _timer(self) -> CallTimer:
        buffers, flush = self.buffers, flush_buffer(self._torch_device)

        def prepare() -> None:
            buffers.restore_written()
            flush.zero_()

        return CallTimer(prepare, functools.partial(self.space.run, None))

    def _run_for_outputs(self, index: int) -> dict[str, Any]:
        outputs = self._outputs_of(functools.partial(self.space.run, self.space.configs[index]))
        self._has_run.add(index)
        return outputs

    def _outputs_of(self, run: Any) -> dict[str, Any]:
        """Copies of what it returns, and of the arguments that it changes."""
        self._start_afresh()
        with fresh_memory_filled(math.nan):
            returned = run()
        changed = {name: self.buffers.tensors[name] for name in self.buffers.changed() if not self._is_ignored(name)}
        return _copies(changed) | self.buffers.written_outside(list(changed)) | _copies(_results_in(returned))

    def _start_afresh(self) -> None:
        self.buffers.restore()
        torch.manual_seed(0)  # for a function that draws random numbers

    def _is_ignored(self, name: str) -> bool:
        return re.split(r"[.\[ ]", name)[0] in self.space.call.checks.ignore

    @functools.cached_property
    def _own_has_dot(self) -> bool:
        return self._has_dot(self.space.run_own)

    def _has_dot(self, run: Callable[[], object]) -> bool:
        self._start_afresh()
        with fresh_memory_filled(math.nan):
            return dots.in_call(run)

    def _difference(self, index: int, got: Mapping[str, Any]) -> str | None:
        want, run = self._expected, functools.partial(self.space.run, self.space.configs[index])
        has_dot = functools.cache(lambda: self._own_has_dot or self._has_dot(run))
        # A reference says by itself what the outputs are.
        for name in want if self.space.call.checks.reference else {**want, **got}:
            if _is_result(name) and not (name in got and name in want):
                return f"`{name}` is {'extra' if name in got else 'missing'}"
            initial = torch.zeros_like(want[name]) if _is_result(name) else self.buffers.initial(name)
            ours, theirs = got.get(name, initial), want.get(name, initial)
            if ours.shape != theirs.shape:
                return f"`{name}` has the shape {list(ours.shape)}, and not {list(theirs.shape)}"
            if found := self._tolerance.difference(name, ours, theirs, initial, has_dot):
                return found
        return None

    def _run_reference(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """It returns what the function returns, or else a dict of `result` and the arguments that change."""
        call, known = self.space.call, {**self.buffers.tensors, **own}
        assert call.checks.reference
        where = f"{call.place}: reference"
        self._start_afresh()
        try:
            returned = call.checks.reference(**call.arguments)
        except Exception as error:
            raise InputError(
                f"{where}: it raised {failure_in_user_code(error)}. It gets the function's arguments by name."
            ) from None
        expected = _results_in(returned)
        if isinstance(returned, Mapping) and not expected.keys() <= own.keys():
            by_name = dict(returned)
            expected = _results_in(by_name.pop(_RESULT, None)) | values.tensors_in(by_name)
        for name, tensor in expected.items():
            if name not in known:
                raise InputError(f"{where}: it returned '{name}', which is no output. {suggest(name, known)}")
            if tensor.shape != known[name].shape:
                raise InputError(f"{where}: return a tensor of shape {list(known[name].shape)} for '{name}'.")
        kept = (name for name in expected if not self._is_ignored(name))
        return {name: expected[name].detach().to(known[name].device, copy=True) for name in kept}

    def _require_something_to_check(self) -> None:
        call = self.space.call
        subject = f"{call.place}: reference: it" if call.checks.reference else f"{call.place}: {self.space.name}"
        if not self._expected:
            raise InputError(f"{subject} gives no tensor and no number, so there is nothing to check.")
        for name, tensor in self._expected.items():
            if tensor.numel() and tensor.is_floating_point() and tensor.float().isnan().all():
                raise InputError(
                    f"{subject} leaves '{name}' all NaN, which checks nothing. "
                    "Give the inputs a valid range, and see that nothing reads what `torch.empty` gave."
                )


def _results_in(returned: Any) -> dict[str, Any]:
    found = dict(values.leaves(_RESULT, returned))
    scalars = {name: torch.tensor(value) for name, value in found.items() if isinstance(value, numbers.Real)}
    return values.tensors_in(found) | scalars


def _is_result(name: str) -> bool:
    return re.split(r"[.\[]", name)[0] == _RESULT


def _copies(tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}
