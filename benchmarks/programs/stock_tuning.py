"""Run matmul.py and print triton.autotune's winners: MATMUL [THREADS]. Threads compile the configs first."""

import json
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
import triton

workload = runpy.run_path(sys.argv[1])
kernel = workload["matmul"]
for M, N, K in workload["SHAPES"]:
    a, b, c = (torch.randn(shape, device="cuda", dtype=torch.float16) for shape in ((M, K), (K, N), (M, N)))
    if sys.argv[2:]:
        with ThreadPoolExecutor(int(sys.argv[2])) as threads, triton.AsyncCompileMode(threads):
            kernel.warmup(a, b, c, M, N, K, *a.stride(), *b.stride(), *c.stride(), grid=(1,))
    print("checksum", workload["product"](a, b).float().abs().sum().item())
print(json.dumps([config.all_kwargs() for config in kernel.cache.values()]))
