"""Ranks that launch the same kernels over and over: python crowd.py RANKS ROUNDS

They are forked after the imports and start together, so all of them miss each variant at once.
Each prints the digest of the binary that it was given for each config.
"""
import json
import multiprocessing
import sys

import no_gpu
import torch
from app import launch, shift


def rank(together, rounds):
    seen = set()
    together.wait()
    for _ in range(rounds):
        shift.cache.clear()
        shift.fn.device_caches.clear()
        no_gpu.launched.clear()
        x = torch.zeros(512)
        launch(x, x)
        seen |= {(call["constants"]["BLOCK"], call["digest"]) for call in no_gpu.launched}
    sys.stdout.write(json.dumps(sorted(seen)) + "\n")
    sys.stdout.flush()


context = multiprocessing.get_context("fork")
together = context.Barrier(int(sys.argv[1]))
ranks = [context.Process(target=rank, args=(together, int(sys.argv[2]))) for _ in range(int(sys.argv[1]))]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
sys.exit(max(abs(process.exitcode) for process in ranks))
