"""One rank of a torch.compile program, where there is no GPU: python inductor_rank.py DEVICE MODE

Inductor really generates, compiles, loads and tunes. Only the launches are skipped, and the times are made up.
"""
import itertools
import json
import os
import sys

os.environ |= {"TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0", "TORCHINDUCTOR_WORKER_START": "fork"}
import no_gpu
import torch
import tuned
from torch._subclasses import fake_tensor

fake_tensor.init_gpu_context = lambda device: None
fake_tensor.FakeTensorMode.avoid_device_init = property(lambda self: True)
torch.accelerator.is_available = lambda: False
torch._C._cuda_getCurrentRawStream = lambda device: 0
from torch._dynamo import testing
from torch._inductor import config, select_algorithm
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import PyCodeCache
from torch._inductor.codegen.multi_kernel import MultiKernelCall
from torch._inductor.compile_fx import compile_fx
from torch._inductor.runtime import benchmarking
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

device, mode = sys.argv[1:]
config.coordinate_descent_tuning = mode in ("descent", "no better step")
config.max_autotune_gemm = mode in ("templates", "same shapes")
config.triton.multi_kernel = int(mode == "multi")
config.test_configs.max_mm_configs = 3
config.compile_threads = 2 if mode in ("pool", "templates") else 1
if config.compile_threads > 1:
    AsyncCompile.wait_pool_ready()

times = itertools.chain([1.0] * (mode == "no better step"), [5.0, 4.0, 3.0, 2.0], itertools.repeat(9.0))
benchmarker = benchmarking.benchmarker
benchmarker.__dict__["L2_cache_size"] = 0


def arguments_of(tuner):
    kinds = [kind for kind in tuner.triton_meta["signature"].values() if kind != "constexpr"]
    kinds += tuner.inductor_meta.get("extra_launcher_args", ())
    return [torch.empty(1, dtype=torch.float16) if kind.startswith("*") else 64 for kind in kinds]


def benchmark(*args, **kwargs):
    """Through the real entry point, which gets as far as asking for the GPU."""
    try:
        benchmarker.benchmark_gpu(lambda: 1 / 0)
    except Exception:
        return next(times)


benchmarker.benchmark = benchmark
select_algorithm.AlgorithmSelectorCache.autotune = lambda self, name, nodes, layout, makers, choices, **_: {
    choice: benchmark() for choice in choices}
testing.rand_strided = lambda shape, strides, device, dtype: torch.empty_strided(shape, strides, dtype=dtype)
CachingAutotuner.copy_args_to_cpu_if_needed = lambda *args, **kwargs: {}


@torch.library.triton_op("rank::double", mutates_args={})
def double(x: torch.Tensor) -> torch.Tensor:
    torch.library.wrap_triton(tuned.scale)[(1,)](x, out := torch.empty_like(x), 64, 1024)
    return out


def backend(graph, inputs):
    compile_fx(graph, inputs)
    return lambda *args: (None,)


with fake_tensor.FakeTensorMode(allow_non_fake_inputs=True):
    x = torch.empty(256, 256, device=device, dtype=torch.float16)
functions = {"same shapes": lambda x: torch.addmm(x, x, x) + torch.addmm(x, x, x, alpha=2),
             "multi": lambda x: x.softmax(-1), "operator": lambda x: double(x),
             "no better step": lambda x: x.t().contiguous().sin()}  # for which Inductor lists one config
torch.compile(functions.get(mode, lambda x: (x @ x).sin()), backend=backend, fullgraph=True)(x)
wrapper = next(module for module in PyCodeCache.modules if hasattr(module, "AsyncCompile"))
chosen = {}
for name, tuner in vars(wrapper).items():
    if isinstance(tuner, MultiKernelCall):
        tuner._get_filtered_args = lambda args, index: arguments_of(tuner.kernels[index])
        tuner.run(stream=0)
    elif isinstance(tuner, CachingAutotuner):
        tuner.run(*arguments_of(tuner), stream=0)
        assert tuner.compile_results[0].kernel.asm.get("ptx")  # as AOTInductor asks for it
    else:
        continue
    chosen[name] = no_gpu.launched[-1]["key"]
print(json.dumps(chosen))
