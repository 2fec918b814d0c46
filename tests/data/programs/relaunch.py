"""Launches the project's kernel once for each line of its input, as a fresh process would, and prints what it ran."""
import json
import sys

import no_gpu
import torch
from app import launch, shift

for _ in sys.stdin:
    shift.cache.clear()
    shift.fn.device_caches.clear()
    launch(torch.zeros(512), torch.zeros(512))
    last = no_gpu.launched[-1]
    print(json.dumps([last["constants"]["BLOCK"], last["digest"]]), flush=True)
