"""What the tests of capture share."""

import json

from conftest import DATA, keys_by_kernel, recorded_keys

JOBS = DATA / "jobs"
# The start of a script. `launch(n)` makes a variant that has n as its BLOCK.
LAUNCH = """
import os, sys, time, torch, triton, tuned
def launch(block):
    x, kernel = torch.ones(8, device="cuda"), triton.autotune([triton.Config({"BLOCK": block})], [])(tuned.plain_scale)
    kernel[(1,)](x, torch.empty_like(x), 8, 8)
"""


def script(ktool, body, name="s.py"):
    """`body` starts on line 5."""
    path = ktool.write(name, body)
    path.write_text(LAUNCH.lstrip() + path.read_text())
    return path.relative_to(ktool.folder)


def plan(ktool, *args, target="h100", **options):
    return ktool("compile", "-t", target, "--dry-run", "--json", *args, **options)


def blocks(result):
    return sorted(variant["config"]["BLOCK"] for variant in result.json["variants"])


def recorded_job(name):
    """Its graph keys hold only with CXX=/usr/bin/g++."""
    return json.loads((DATA / "keys" / "jobs.json").read_text())[name]


def keys_of_job(name):
    return {kernel: set(keys) for kernel, keys in recorded_job(name)["kernels"].items()}


def assert_keys_of_training(variants):
    """Inductor would have halved the blocks of two reductions, had they needed more registers."""
    recorded = recorded_keys("compiled_training")
    asked = [variant for variant in variants if variant["key"] in recorded[variant["kernel"]]]
    assert keys_by_kernel(asked) == recorded
    assert [variant["config"]["R0_BLOCK"] for variant in variants if variant not in asked] == [1024, 1024]
