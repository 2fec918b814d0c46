"""Time rival configs of matmul.py in turns, with none of ktool's code: MATMUL CONFIGS_BY_SHAPE"""

import json
import runpy
import statistics
import sys
from typing import Any

import torch
import triton

TURNS = 1000

workload = runpy.run_path(sys.argv[1])
flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")


def microseconds(M: int, N: int, K: int, configs: list[dict[str, Any]]) -> list[float]:
    """Each config's mean, less the slowest and the fastest twentieth of its launches."""
    a, b, c = (torch.randn(shape, device="cuda", dtype=torch.float16) for shape in ((M, K), (K, N), (M, N)))
    events: list[list[Any]] = [[] for _ in configs]
    for _ in range(TURNS):
        for config, pairs in zip(configs, events, strict=True):
            grid = (triton.cdiv(M, config["BM"]) * triton.cdiv(N, config["BN"]),)
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            flush.zero_()
            start.record()
            workload["matmul"].fn[grid](a, b, c, M, N, K, *a.stride(), *b.stride(), *c.stride(), **config)
            end.record()
            pairs.append((start, end))
    torch.cuda.synchronize()
    times = (sorted(start.elapsed_time(end) * 1000 for start, end in pairs) for pairs in events)
    return [statistics.fmean(each[TURNS // 20 : -TURNS // 20]) for each in times]


rivals = zip(workload["SHAPES"], json.loads(sys.argv[2]), strict=True)
print(json.dumps([microseconds(*shape, configs) for shape, configs in rivals]))
