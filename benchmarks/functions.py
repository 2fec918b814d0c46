"""Tuning a whole function on a GPU, beside a plain loop."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import (
    CORES,
    PROGRAMS,
    WORKLOADS,
    Row,
    Sandbox,
    require,
    speed_row,
    spelled,
    warm_imports,
    winners_row,
)
from benchmarks.searching import recorded_winners

_LOOP, _MANIFEST = PROGRAMS / "function_loop.py", WORKLOADS / "moe.toml"
_BUDGET = "120s"
_RECORDED_SIZES = 8, 256, 4096  # which moe.toml and moe_wide.toml share


def tune_moe(folder: Path) -> Iterator[Row]:
    warm_imports(folder, "ktool.tune.worker.gpu_worker")
    ours, stock = Sandbox(folder), Sandbox(folder)
    tuned = ours.ktool("autotune", _MANIFEST, "-j", CORES, "--json")
    winners = tuned.json["winners"]
    require(all(winner["checked"] == "reference" for winner in winners), "ktool checked the outputs")
    plain = stock.python(_LOOP, _MANIFEST)
    yield speed_row("Tune moe.toml, cold; a loop that compiles and times each config", tuned.seconds, plain.seconds)
    yield _quality_row("Its winners; the loop's", stock, winners, plain.last_line)

    script = WORKLOADS / "moe_wrapper.py"
    checksums = (run.out.splitlines()[-1] for run in (ours.serve(script), stock.python(script)))
    require(len(set(checksums)) == 1, "the served program has stock's checksum")


def tune_an_engines_space(folder: Path) -> Iterator[Row]:
    warm_imports(folder, "ktool.tune.worker.gpu_worker")
    run = Sandbox(folder).ktool("autotune", WORKLOADS / "moe_engine.toml", "--budget", _BUDGET, "-j", CORES, "--json")
    require(len(run.json["winners"]) == 18, "every size has a winner")
    result = f"{run.json['trials']:,} trials, {run.json['compiled']:,} compiled"
    yield Row(f"Tune 1,920 configs at 18 sizes, with --budget {_BUDGET}", spelled(run.seconds), "", result)
    by_size = {winner["tuning_key"]["M"]: winner for winner in run.json["winners"]}
    work = "Its winners at three sizes; the recorded exhaustive best of moe_wide.toml"
    yield _quality_row(work, Sandbox(folder), [by_size[size] for size in _RECORDED_SIZES], recorded_winners("moe"))


def _quality_row(work: str, sandbox: Sandbox, winners: list[Any], rivals: list[Any]) -> Row:
    pairs = [[winner["config"], config] for winner, config in zip(winners, rivals, strict=True)]
    return winners_row(work, sandbox.python(_LOOP, _MANIFEST, json.dumps(pairs)).last_line)
