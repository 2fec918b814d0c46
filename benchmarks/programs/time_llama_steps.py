"""Run llama_steps.py and 100 more steps. Print its loss, and the seconds of its first step and of a later one."""

import json
import runpy
import statistics
import time
from pathlib import Path

import torch

workload = runpy.run_path(str(Path(__file__).parents[2] / "tests/data/workloads/llama_steps.py"))
model, tokens, later = workload["compiled"], workload["tokens"], []
for _ in range(100):
    started = time.perf_counter()
    model(tokens, labels=tokens).loss.backward()
    torch.cuda.synchronize()
    later.append(time.perf_counter() - started)
print(json.dumps({"loss": workload["loss"].item(), "first": workload["seconds"][0], "later": statistics.median(later)}))
