"""Letting Dynamo, AOTAutograd and Inductor work on fake CUDA tensors where there is no CUDA driver."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch._subclasses import fake_tensor

from ktool.compat.inductor.compile_pool import keep_tritons_ptxas
from ktool.compat.inductor.tuner import InductorTuner
from ktool.compat.no_gpu.fake_attention import choose_attention_as_cuda_would
from ktool.compat.no_gpu.fake_backward import gradients
from ktool.compat.no_gpu.fake_constants import place_constants
from ktool.compat.no_gpu.tensor_marks import map_tensors, tensors_in
from ktool.compat.no_gpu.torch_cuda import allow_fake_cuda_tensors
from ktool.compat.patching import wrap


class OnGuess(Protocol):
    def __call__(self, reason: str, *, shows_in_key: bool = False) -> None: ...


def prepare_inductor(on_load: Callable[[InductorTuner], None], on_guess: OnGuess | None = None) -> None:
    """From now on Inductor compiles no kernel, and gives each one's tuner to `on_load` instead. Call it once.

    With `on_guess`, torch caches its graphs, and no setting that is part of their keys is changed.
    """
    allow_fake_cuda_tensors()

    from torch._functorch import config as autograd_config
    from torch._inductor import config, remote_cache
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from torch._inductor.virtualized import V

    keep_tritons_ptxas()
    place_constants()
    guessed = on_guess or (lambda reason, shows_in_key=False: None)
    unknown_rules = "only the GPU can say which attention backend this torch chooses"
    choose_attention_as_cuda_would(lambda: guessed(unknown_rules, shows_in_key=True))
    config.compile_threads = 1
    # Nothing that is made up may reach a cache that others share.
    remote_cache.RemoteCache.get = remote_cache.RemoteCache.put = lambda *args, **kwargs: None
    if not on_guess:
        config.fx_graph_cache = config.fx_graph_remote_cache = False
        autograd_config.enable_autograd_cache = autograd_config.enable_remote_autograd_cache = False

    @wrap(CachingAutotuner, "precompile")
    def collect(original: Any, tuner: Any, *args: Any, **kwargs: Any) -> None:
        on_load(InductorTuner(tuner))

    @wrap(fake_tensor, "run_fallback_kernel")
    def run_on_the_cpu(original: Any, fake_mode: Any, operator: Any, flat_args: Any, *rest: Any) -> Any:
        """torch learns the shapes of an operator that has no fake by running it on zeros, on its real device."""
        device = next((tensor.device for tensor in tensors_in(flat_args) if tensor.is_cuda), "cpu")
        if device != "cpu":
            guessed(f"{operator} has no fake, and only the GPU can say how it lays out its results")
        with fake_mode:
            flat_args = map_tensors(torch.Tensor.cpu, flat_args)
        result = original(fake_mode, operator, flat_args, *rest)
        with fake_mode:
            return map_tensors(lambda tensor: tensor.to(device), result)

    @wrap(torch._C, "_select_conv_backend")
    def select_as_for_float16(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """torch asks the driver whether cuDNN has bfloat16, and the backend decides the layout of the result."""
        if torch.version.hip is None and torch.cuda.is_bf16_supported():
            args, kwargs = map_tensors(_without_bfloat16, (args, kwargs))
        return original(*args, **kwargs)

    @wrap(PythonWrapperCodegen, "generate_and_run_autotune_block")
    def tune_later(original: Any, wrapper: Any) -> None:
        """`standalone_compile` launches each kernel once to tune it. The graph's own code loads the same ones."""
        if V.graph.cpp_wrapper:
            original(wrapper)

    @wrap(torch.autograd, "_engine_run_backward")
    def backward(original: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("accumulate_grad") or not any(map(fake_tensor.is_fake, outputs)):
            return original(outputs, *args, **kwargs)
        seeds, _, create_graph, inputs, *_ = args
        return gradients(outputs, seeds, inputs, create_graph)


def _without_bfloat16(tensor: Any) -> Any:
    return tensor.view(torch.float16) if tensor.is_cuda and tensor.dtype == torch.bfloat16 else tensor
