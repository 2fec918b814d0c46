"""Launches a kernel again and again, and removes its served copy at a later step each time: python pruned_midway.py hit|miss

A step is a folder made, or a file moved or read, in Triton's folder. Prints what ran, and what a stock program would find.
"""
import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import no_gpu
import torch
from app import shift

from ktool.serve.copies import find_copies

folder, store = (Path(os.environ[name]) for name in ("TRITON_CACHE_DIR", "KTOOL_CACHE_DIR"))
steps_left = -1


def step(event, args):
    global steps_left
    if event in ("os.mkdir", "os.rename", "open") and str(args[0]).startswith(str(folder)):
        if event != "open" or "tmp.pid" not in str(args[0]):
            steps_left -= 1
            if steps_left == -1:
                copy.remove()


def launch():
    shift.fn.device_caches.clear()
    shift.fn[(1,)](torch.zeros(64), torch.zeros(64), 64, BLOCK=64)
    return no_gpu.launched[-1]["digest"]


def stock_finds():
    listed = [path for listing in folder.glob("*/__grp__*") for path in json.loads(listing.read_text())["child_paths"].values()]
    return sorted(Path(path).suffix for path in listed if path.endswith((".json", ".cubin")) and os.path.exists(path))


launch()
sys.addaudithook(step)
for moment in itertools.count():
    shutil.rmtree(folder)
    launch()
    (copy,) = find_copies()
    if sys.argv[1] == "miss":
        shutil.rmtree(store / "binaries")
    else:
        copy.remove()
    steps_left = moment
    ran = launch()
    if steps_left >= 0:
        break
    print(json.dumps([ran, stock_finds()]))
