"""An inference engine's steps under traffic that was never recorded."""

import re
import shutil
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.harness import CORES, DATA, Row, Run, Sandbox, in_turns, require, speed_row, spelled, warm_imports

ENGINE = DATA / "jobs/engine_like.py"
OTHER_SEEDS = range(1, 21)
CORES_PER_RUN = 4
SERVING = ("--strict", "--fallback", "--preload")


class Steps(NamedTuple):
    median: float
    slowest: float
    checksum: str

    @classmethod
    def of(cls, run: Run) -> Self:
        ((median, slowest),) = re.findall(r"median ([\d.]+) ms, worst ([\d.]+) ms", run.out)
        return cls(float(median) / 1000, float(slowest) / 1000, run.out.split()[-1])


def unseen_traffic(folder: Path) -> Iterator[Row]:
    warm_imports(folder, "torch", "triton")
    built, stock = Sandbox(folder), Sandbox(folder)
    built.serve(ENGINE, flags=("--record", "seen.jsonl"))
    recorded = len(built.ktool("cache", "ls", "--kind", "binary", "--json").json["entries"])
    covered = len(built.ktool("compile", "seen.jsonl", "-t", "native", "--cover", "--json").json["variants"])
    yield Row("Variants that cover engine_like.py; those of one seed", str(covered), str(recorded), "")
    stock.python(ENGINE)

    def both_sides(seed: int) -> tuple[Steps, Steps, Sandbox, Sandbox]:
        """Each seed starts from what the first one left, so that none is helped by another."""
        served, warmed = built.as_fresh_container(), Sandbox(folder)
        shutil.copytree(stock.folder / "triton", warmed.folder / "triton")
        ours = Steps.of(served.serve(ENGINE, "--seed", seed, flags=SERVING))
        peer = Steps.of(warmed.python(ENGINE, "--seed", seed))
        require(ours.checksum == peer.checksum, f"seed {seed} gives stock's checksum")
        return ours, peer, served, warmed

    # A run spends nearly all its time on imports, so several share the GPU. That can only slow a short step down.
    with ThreadPoolExecutor(max(1, CORES // CORES_PER_RUN)) as threads:
        ours, peer, (*_, served), (*_, warmed) = zip(*threads.map(both_sides, OTHER_SEEDS), strict=True)
    slowest = (max(steps.slowest for steps in side) for side in (ours, peer))
    yield speed_row(f"Slowest step of {len(OTHER_SEEDS)} other seeds; stock, warmed by the first", *slowest)
    yield time_steady_steps(served, warmed)


def time_steady_steps(served: Sandbox, warmed: Sandbox) -> Row:
    """Both have met the last seed's traffic."""
    steady = ENGINE, "--seed", OTHER_SEEDS[-1], "--steps", 2000
    runs = in_turns(3, lambda: served.serve(*steady, flags=SERVING), lambda: warmed.python(*steady))
    step, stocks_step = (statistics.median(Steps.of(run).median for run in side) for side in runs)
    return Row("A step in steady state; stock", spelled(step), spelled(stocks_step), f"{step / stocks_step - 1:+.1%}")
