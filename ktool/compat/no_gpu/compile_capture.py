"""torch.compile for a program that runs under `FakeCudaMode`.

Dynamo is shown fake CUDA tensors and no mode, so Inductor generates what it would on the GPU. The generated code
then runs on the mode's tensors with its kernels skipped, as far as the program asks for it: forward, and backward.
"""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch

from ktool.compat.imports import DYNAMO_COMPILER, when_imported
from ktool.compat.inductor.timings import TimingKeeper, serve_timings
from ktool.compat.inductor.tuner import InductorTuner
from ktool.compat.no_gpu.cuda_mode import FakeCudaMode
from ktool.compat.no_gpu.cuda_operators import NEEDS_A_DRIVER
from ktool.compat.no_gpu.made_up_values import make_up
from ktool.compat.no_gpu.tensor_marks import is_host, without_cuda_mode
from ktool.compat.no_gpu.torch_cuda import DeviceProperties, current_device
from ktool.compat.patching import hide_from_dynamo, wrap

_MEETS_A_STAND_IN = re.compile(r"ktool|\b(torch\.)?(cuda|accelerator)\.\w*(stream|event)", re.IGNORECASE)


class CompileWatcher(TimingKeeper, Protocol):
    def kernel_loaded(self, tuner: InductorTuner) -> None: ...

    def kernel_launched(self, tuner: InductorTuner, args: Sequence[Any]) -> None: ...

    def graph_failed(self, error: BaseException) -> None:
        """The program, or Dynamo, may catch `error` and go on without the graph."""

    def graph_broken(self) -> None:
        """Dynamo has met something that only stands in for the GPU's, and splits the graph there."""

    def graph_started(self, *, has_dynamic_shapes: bool) -> None:
        """Inductor has been given a new graph."""

    def guessed(self, reason: str, *, shows_in_key: bool = False) -> None:
        """Something that only a GPU can settle has gone into the graph."""

    def busy(self) -> AbstractContextManager[None]:
        """Dynamo or Inductor is at work inside this block."""


class CompileCapture:
    def __init__(self, cuda_mode: FakeCudaMode, watcher: CompileWatcher, *, caches_graphs: bool) -> None:
        self._cuda_mode, self._watcher, self._caches_graphs = cuda_mode, watcher, caches_graphs
        self._is_prepared = False  # that takes seconds, which a program with no torch.compile is spared
        hide_from_dynamo(FakeCudaMode.__torch_function__)
        when_imported(DYNAMO_COMPILER, self._watch_dynamo)
        when_imported("torch._dynamo.aot_compile", self._watch_aot_compile)

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Inside this block, fake tensors take the place of the mode."""
        if not self._is_prepared:
            self._is_prepared = True
            self._prepare()
        stack = torch.overrides._get_current_function_mode_stack()
        _set_modes([mode for mode in stack if mode is not self._cuda_mode])
        outer = self._cuda_mode.is_suspended, torch.accelerator.is_available
        self._cuda_mode.is_suspended, torch.accelerator.is_available = True, _no_accelerator
        try:
            yield
        finally:
            self._cuda_mode.is_suspended, torch.accelerator.is_available = outer
            _set_modes(stack)

    def _watch_dynamo(self, convert_frame: Any) -> None:
        @wrap(convert_frame, "_compile")
        def compile_frame(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            errors = torch._dynamo.exc
            try:
                return self._while_compiling(original, *args, **kwargs)
            except Exception as error:
                # Dynamo's other errors are about the program, and the GPU would see them too.
                if isinstance(error, errors.InternalTorchDynamoError | AssertionError):
                    self._watcher.graph_failed(error)
                raise

    def _watch_aot_compile(self, aot_compile: Any) -> None:
        wrap(aot_compile, "aot_compile_fullgraph")(self._while_compiling)

    def _while_compiling(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._watcher.busy(), self.compiling():
            return original(*args, **kwargs)

    def _prepare(self) -> None:
        from ktool.compat.no_gpu.fake_inductor import prepare_inductor

        with without_cuda_mode():
            prepare_inductor(self._watcher.kernel_loaded, self._watcher.guessed if self._caches_graphs else None)
            self._show_cuda_tensors()
            self._show_cuda_parameters()
            self._watch_for_failures()
            serve_timings(self._watcher)
            self._run_generated_code()

    def _show_cuda_tensors(self) -> None:
        from torch._dynamo import guards, utils
        from torch._inductor import codecache
        from torch._inductor.fx_passes import joint_graph
        from torch._subclasses import fake_tensor, meta_utils

        utils.common_constant_types.add(DeviceProperties)

        def on_its_device(description: Any, tensor: Any) -> Any:
            is_fake_cuda = not (fake_tensor.is_fake(tensor) or is_host(tensor) or self._cuda_mode.is_truly_meta(tensor))
            return dataclasses.replace(description, device=current_device()) if is_fake_cuda else description

        @wrap(meta_utils.MetaTensorDescriber, "describe_tensor")
        def describe(original: Any, describer: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
            return on_its_device(original(describer, tensor, *args, **kwargs), tensor)

        # A graph's key describes the real tensors among its attributes, such as an optimiser's state.
        @wrap(codecache, "extract_tensor_metadata")
        def describe_for_a_key(original: Any, tensor: Any) -> Any:
            return on_its_device(original(tensor), tensor)

        # The mode is back on when the guards are next checked.
        @wrap(guards.GuardBuilder, "TORCH_FUNCTION_STATE")
        def ignore_modes(original: Any, builder: Any, guard: Any) -> None:
            builder.check_fn_manager.torch_function_mode_stack_check_fn = lambda: True

        # This pass computes on real tensors of one element.
        @wrap(joint_graph.UniformValueConstantFolder, "_deduce_value")
        def deduce(original: Any, folder: Any, node: Any) -> Any:
            with _OnTheCpu():
                return original(folder, node)

    def _show_cuda_parameters(self) -> None:
        """Dynamo looks at an optimiser's real tensors, and makes its state, without tracing."""
        from torch._dynamo.variables.optimizer import OptimizerVariable

        @wrap(OptimizerVariable, "_set_capturable")
        def set_capturable(original: Any, variable: Any, *args: Any, **kwargs: Any) -> Any:
            for group in variable.value.param_groups:
                if "capturable" in group and not any(is_host(p) or p in variable.value.state for p in group["params"]):
                    group["capturable"] = True
            return original(variable, *args, **kwargs)

        @wrap(OptimizerVariable, "move_step_if_cpu")
        def move_step(original: Any, variable: Any) -> None:
            for parameter, state in variable.value.state.items():
                if "step" in state and is_host(state["step"]) and not is_host(parameter):
                    state["step"] = state["step"].clone()

    def _watch_for_failures(self) -> None:
        from torch._dynamo import exc, utils
        from torch._inductor import compile_fx

        def compile_graph(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return self._while_compiling(original, *args, **kwargs)
            except Exception as error:
                if not isinstance(error, exc.RestartAnalysis):
                    self._watcher.graph_failed(error)
                raise

        @wrap(compile_fx, "_compile_fx_inner")
        def announce(original: Any, graph: Any, example_inputs: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._watcher.graph_started(has_dynamic_shapes=any(isinstance(x, torch.SymInt) for x in example_inputs))
            return original(graph, example_inputs, *args, **kwargs)

        wrap(compile_fx, "compile_fx")(compile_graph)
        wrap(compile_fx, "compile_fx_backward")(compile_graph)  # it is put off until the backward pass

        @wrap(exc.Unsupported, "__init__")
        def break_graph(original: Any, error: Any, message: Any = "", /, *args: Any, **kwargs: Any) -> None:
            original(error, message, *args, **kwargs)
            if _MEETS_A_STAND_IN.search(re.sub(r"\S*/\S*", "", str(message))):
                self._watcher.graph_broken()

        @wrap(utils, "run_node")
        def trace_operator(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            except Exception as error:
                if NEEDS_A_DRIVER.search(str(error)):
                    self._watcher.graph_failed(error)
                raise

    def _run_generated_code(self) -> None:
        from torch._inductor import compile_fx
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        def allocate(shape: Any, strides: Any, dtype: Any) -> Any:
            return torch.empty_strided(shape, strides, dtype=dtype, device=current_device())

        # Generated code takes these from here as it loads. The CPU's operators lay out their results in other ways.
        runtime = torch._C._dynamo.guards
        runtime._empty_strided_cuda = self._cuda_mode.around(allocate)
        runtime._empty_strided_cpu = runtime._empty_strided_cpu_pinned = self._cuda_mode.around(_allocate_on_the_host)
        for name in (name for name in dir(runtime) if name.startswith("assert_")):
            setattr(runtime, name, lambda *args, **kwargs: None)
        compile_fx.cudagraphify = lambda model, *args, **kwargs: model

        # Checkpointed blocks call their random operators through this, which insists on CUDA.
        with_rng, select = torch._prims.rng_prims.graphsafe_run_with_rng_state, torch._C.DispatchKey.BackendSelect
        with_rng.py_kernels.pop(select)
        with_rng.py_impl(select)(self._cuda_mode.around(_without_rng))

        @wrap(CachingAutotuner, "run")
        def run(original: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> None:
            self._watcher.kernel_launched(InductorTuner(tuner), args)
            named = InductorTuner(tuner).named_arguments(args)
            make_up((value for name, value in named.items() if "out_ptr" in name), even_if_written=True)
            make_up(args)


class _OnTheCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        return function(*args, **kwargs | ({"device": torch.device("cpu")} if kwargs.get("device") else {}))


def _allocate_on_the_host(shape: Any, strides: Any, dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def _without_rng(operator: Any, *args: Any, rng_state: Any = None, **kwargs: Any) -> Any:
    return operator(*(torch.device("cpu") if isinstance(value, torch.device) else value for value in args), **kwargs)


def _no_accelerator() -> bool:
    return False


def _set_modes(modes: list[Any]) -> None:
    while torch._C._len_torch_function_stack():
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)
