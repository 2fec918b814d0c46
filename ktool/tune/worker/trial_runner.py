"""Running, checking and timing the configs of one launch. This runs in a worker."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ktool.compat import gpu
from ktool.compat.jit import binaries
from ktool.compat.values import tensor_of
from ktool.errors import InputError, failure_in_user_code, suggest
from ktool.model.launches import Checks
from ktool.tune.trials import REFERENCE, Trial
from ktool.tune.worker.buffers import Buffers
from ktool.tune.worker.compare import Tolerance, are_identical, cover_the_same_elements
from ktool.tune.worker.prepared import PreparedConfig, PreparedLaunch

_OUTPUTS_KEPT = 4  # of configs that others are compared with; the rest are run again when needed
# The host's time is not counted as long as it stays ahead. Unless it leads by so many launches, the GPU idles first.
_LEAD, _HEAD_START_US = 3, 150
_KERNELS_KEPT = 1024

_Step = Callable[[], object]

_kernels: dict[tuple[str, int, int], Any] = {}


def _kernel(ast: Any, key: str, files: Mapping[str, bytes]) -> Any:
    """Launches at different sizes mostly have the same binaries, so those stay loaded."""
    identity = key, torch.cuda.current_device(), hash(tuple(files.values()))
    if identity not in _kernels:
        if len(_kernels) == _KERNELS_KEPT:
            del _kernels[next(iter(_kernels))]
        _kernels[identity] = binaries.load(ast, key, files)
    return _kernels[identity]


def warm_up(torch_device: str) -> None:
    """The GPU loads each of torch's kernels at its first use, which takes longer than many a search."""
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        tensor = torch.empty(64, dtype=dtype, device=torch_device).zero_()
        Buffers({"": tensor}).changed()
        Tolerance.of(Checks(), [dtype]).difference("", tensor, tensor, tensor)
        are_identical({"": tensor}, {"": tensor})
    gpu.keep_busy(1)


def flush_buffer(torch_device: str) -> Any:
    """Writing to it empties the L2 cache. It has Triton's own size: AMD's last-level cache is that large."""
    return torch.empty(64 << 20, dtype=torch.int32, device=torch_device)


class TrialRunner:
    def __init__(self, prepared: PreparedLaunch, torch_device: str) -> None:
        self._prepared, self._torch_device = prepared, torch_device
        self.buffers = Buffers(prepared.arguments)
        dtypes = [tensor.dtype for tensor in self.buffers.tensors.values()]
        self._tolerance = Tolerance.of(prepared.checks, dtypes)
        self._loaded: dict[int, tuple[PreparedConfig, Callable[..., Any]]] = {}
        self._has_run: set[int] = set()
        self._outputs: dict[int, dict[str, Any]] = {}
        self._last_accepted: tuple[dict[str, Any], str] = {}, ""  # outputs, and their group
        self._expected = self._run_reference() if prepared.checks.reference else None

    def load(self, index: int, key: str, files: Mapping[str, bytes]) -> None:
        """Make a config ready to launch: from its binary or, with no files, in the interpreter."""
        config = self._prepared.prepare_config(index)
        config = replace(config, has_dot=functools.cache(config.has_dot))
        kernel = _kernel(config.ast, key, files) if files else config.ast
        self._loaded[index] = config, kernel[(*(config.call.grid or ()), 1, 1)[:3]]

    def check(self, index: int, name: str, groups: Mapping[str, int]) -> Trial:
        """Run a config once, and compare its outputs with the reference or else with each of `groups`."""
        outputs = self._run_for_outputs(index)
        # Many configs agree to the bit, which is much quicker to see than that they are close.
        known, group = self._last_accepted
        if group in (*groups, REFERENCE) and are_identical(outputs, known):
            return Trial(group=group)
        trial = self._judge(index, name, outputs, groups)
        if trial.group:
            self._last_accepted = outputs, trial.group
        return trial

    def _judge(self, index: int, name: str, outputs: dict[str, Any], groups: Mapping[str, int]) -> Trial:
        if self._expected is not None:
            difference = self._difference(outputs, self._expected, self._expected, [index])
            return Trial(fault=f"against the reference, {difference}") if difference else Trial(group=REFERENCE)
        differences: dict[str, str] = {}
        contradicts: list[str] = []
        for group, first in groups.items():
            theirs = self._outputs[first] if first in self._outputs else self._keep(first)
            difference = self._difference(outputs, theirs, {**outputs, **theirs}, [index, first])
            if difference is None:
                return Trial(group=group)
            differences[group] = difference
            if self._contradict(outputs, theirs, [index, first]):
                contradicts.append(group)
        self._keep(index, outputs)
        return Trial(group=name, differences=differences, contradicts=contradicts, wrote=bool(outputs))

    def time(self, indices: Sequence[int], repeats: int) -> dict[int, list[float]]:
        """Microseconds for each launch, with a cold L2 cache. Configs take turns, so drift affects them alike."""
        for index in set(indices) - self._has_run:
            self._run_for_outputs(index)
        events: dict[int, list[Any]] = {index: [] for index in indices}
        flush = self._flush_buffer
        starts: list[Any] = []
        for _ in range(repeats):
            for index in indices:
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

                def begin(start: Any = start) -> None:
                    flush.zero_()
                    if len(starts) < _LEAD or starts[-_LEAD].query():
                        gpu.keep_busy(_HEAD_START_US)
                    start.record()
                    starts.append(start)

                self.buffers.restore_written()
                self._launch(index, begin, end.record)
                events[index].append((start, end))
        torch.cuda.synchronize()
        return {index: [start.elapsed_time(end) * 1000 for start, end in pairs] for index, pairs in events.items()}

    @functools.cached_property
    def _flush_buffer(self) -> Any:
        return flush_buffer(self._torch_device)

    def _launch(self, index: int, begin: _Step = tuple, end: _Step = tuple, after_hook: _Step = tuple) -> None:
        """What every launch of this config would do happens between `begin` and `end`; the rest is outside."""
        config, launch = self._loaded[index]
        prepared, named = self._prepared, config.call.hook_arguments
        self._zero()
        if prepared.pre_hook:
            prepared.pre_hook(named)
        failure = None
        try:
            begin()
            if config.call.pre_hook:
                config.call.pre_hook(named)
                after_hook()
            launch(*config.values)
            end()
        except Exception as error:
            failure = error
            raise
        finally:
            if prepared.post_hook:
                prepared.post_hook(named, exception=failure)

    def _zero(self) -> None:
        for name in self._prepared.zeroed:
            if name in self.buffers.tensors:
                self.buffers.tensors[name].zero_()

    def _run_for_outputs(self, index: int) -> dict[str, Any]:
        buffers, outputs, from_hooks = self.buffers, {}, {}

        def note_what_hooks_wrote() -> None:
            if self._expected is None:  # A reference says by itself which tensors are outputs.
                from_hooks.update({name: buffers.tensors[name].clone() for name in buffers.changed()})

        def collect() -> None:
            """Before the post_hook, whose usual job is to put the inputs back."""
            for name in buffers.changed():
                tensor = buffers.tensors[name]
                # What a hook prepares for its config, and the kernel only reads, is no output.
                is_input = name in from_hooks and are_identical({name: tensor}, {name: from_hooks[name]})
                if not (is_input or name.partition("[")[0] in self._prepared.checks.ignore):
                    outputs[name] = tensor.clone()
            outputs.update(buffers.written_outside(list(outputs)))

        buffers.restore()
        self._launch(index, end=collect, after_hook=note_what_hooks_wrote)
        self._has_run.add(index)
        return outputs

    def _keep(self, index: int, outputs: dict[str, Any] | None = None) -> dict[str, Any]:
        outputs = self._run_for_outputs(index) if outputs is None else outputs
        if len(self._outputs) < _OUTPUTS_KEPT:
            self._outputs[index] = outputs
        return outputs

    def _difference(
        self, got: Mapping[str, Any], want: Mapping[str, Any], names: Iterable[str], indices: Sequence[int]
    ) -> str | None:
        """`indices` are those of the configs whose outputs these are."""

        def has_dot() -> bool:
            return any(self._loaded[index][0].has_dot() for index in indices)

        for name in names:
            initial = self.buffers.initial(name)
            ours, theirs = got.get(name, initial), want.get(name, initial)
            if found := self._tolerance.difference(name, ours, theirs, initial, has_dot):
                return found
        return None

    def _contradict(self, one: Mapping[str, Any], other: Mapping[str, Any], indices: Sequence[int]) -> bool:
        """A scratch buffer whose layout follows the config differs too, but in its extent or beside an equal result."""
        return one.keys() == other.keys() and all(
            cover_the_same_elements(one[name], other[name], self.buffers.initial(name))
            and self._difference(one, other, [name], indices)
            for name in one
        )

    def _run_reference(self) -> dict[str, Any]:
        prepared, tensors = self._prepared, self.buffers.tensors
        assert prepared.checks.reference
        where = f"{prepared.place}: reference"
        self._zero()
        try:
            returned = prepared.checks.reference(**prepared.arguments)
        except Exception as error:
            raise InputError(
                f"{where}: it raised {failure_in_user_code(error)}. It gets all arguments by name."
            ) from None
        if not isinstance(returned, Mapping):
            raise InputError(f"{where}: it returned a {type(returned).__name__}. Return a dict of tensors by name.")
        expected = {}
        for name, value in returned.items():
            if name not in tensors:
                raise InputError(
                    f"{where}: it returned '{name}', which is no tensor argument. {suggest(name, tensors)}"
                )
            tensor = tensor_of(value)
            if tensor is None or tensor.shape != tensors[name].shape:
                raise InputError(f"{where}: return a tensor of shape {list(tensors[name].shape)} for '{name}'.")
            if tensor.numel() and tensor.double().isnan().all():
                raise InputError(f"{where}: '{name}' is all NaN, which checks nothing. Give the inputs a valid range.")
            if name not in prepared.checks.ignore:
                expected[name] = tensor.detach().to(self._torch_device, copy=True)
        if not expected:
            raise InputError(f"{where}: it returned nothing to check. Return the outputs by name.")
        self.buffers.restore()
        return expected
