"""Timing whole processes, each side with caches of its own."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ktool.base.units import format_duration
from ktool.serve.environment import serving_variables
from ktool.store.opening import find_store

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests/data"
WORKLOADS = DATA / "workloads"
PROGRAMS = ROOT / "benchmarks/programs"
CORES = len(os.sched_getaffinity(0))


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    result: str


def spelled(seconds: float) -> str:
    return format_duration(seconds) if seconds < 100 else f"{seconds:.0f} s"


def speed_row(work: str, ours: float, peer: float) -> Row:
    ratio = f"{peer / ours:.2f}x faster" if ours <= peer else f"{ours / peer:.2f}x the time"
    return Row(work, spelled(ours), spelled(peer), ratio)


def winners_row(work: str, microseconds: list[list[float]]) -> Row:
    """For each size, `microseconds` has the time of ktool's winner and of the peer's."""
    ratios = [ours / peer - 1 for ours, peer in microseconds]
    ours, peer = (", ".join(f"{time:.1f}" for time in side) + " µs" for side in zip(*microseconds, strict=True))
    return Row(work, ours, peer, f"mean {statistics.fmean(ratios):+.1%}, worst {max(ratios):+.1%}")


@dataclass(frozen=True)
class Run:
    seconds: float
    out: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)

    @property
    def last_line(self) -> Any:
        """What one of the programs reports, after whatever its workload prints."""
        return json.loads(self.out.splitlines()[-1])


class Sandbox:
    """A store and the caches of Triton and Inductor, all empty at first."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.store = self.folder / "store"
        ambient = ("KTOOL_", "TRITON_", "TORCHINDUCTOR_", "PYTHONDONTWRITEBYTECODE")
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(ambient)}
        self.environment |= {
            "KTOOL_CACHE_DIR": str(self.store),
            "KTOOL_NO_LOCK": "1",  # or one run would start from the winners of the last
            "TRITON_CACHE_DIR": str(self.folder / "triton"),
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder / "inductor"),
        }

    def python(self, *args: object) -> Run:
        command = [sys.executable, *map(str, args)]
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            started = time.perf_counter()
            process = subprocess.run(command, cwd=self.folder, env=self.environment, stdout=out, stderr=err)
            seconds = time.perf_counter() - started
            out.seek(0)
            err.seek(0)
            if process.returncode:
                raise SystemExit(f"{' '.join(command)} exited with {process.returncode}:\n{err.read()[-4000:]}")
            return Run(seconds, out.read())

    def python_and_peak_memory(self, *args: object) -> tuple[Run, int]:
        report = self.folder / "peak-memory"
        run = self.python(PROGRAMS / "peak_memory.py", report, *args)
        return run, int(report.read_text())

    def ktool(self, *args: object) -> Run:
        return self.python("-m", "ktool", *args)

    def serve(self, *args: object, flags: tuple[str, ...] = ("--strict",)) -> Run:
        return self.ktool("run", *flags, "--", sys.executable, *args)

    def serve_from_now_on(self) -> None:
        """What `eval "$(ktool env)"` does."""
        self.environment |= serving_variables(find_store(self.store))

    def as_fresh_container(self) -> "Sandbox":
        """Another sandbox, with a copy of this store and nothing else."""
        fresh = Sandbox(self.folder.parent)
        shutil.copytree(self.store, fresh.store)
        return fresh


def in_turns(rounds: int, *sides: Callable[[], Any]) -> list[list[Any]]:
    """Each side's results. They take turns, so that drift affects them alike. $ROUNDS overrides `rounds`."""
    rounds = int(os.environ.get("ROUNDS") or rounds)
    return [list(results) for results in zip(*([side() for side in sides] for _ in range(rounds)), strict=True)]


def median_seconds(runs: list[Run]) -> float:
    return statistics.median(run.seconds for run in runs)


def warm_imports(folder: Path, *modules: str) -> None:
    """Fill Python's bytecode cache and the page cache, so that the first side does not pay for them."""
    own = (
        "ktool.build.compiler",
        "ktool.capture.planner",
        "ktool.tune.worker.script_worker",
        "ktool.tune.job",
    )
    Sandbox(folder).ktool("--help")
    Sandbox(folder).python("-c", f"import {', '.join((*own, *modules))}")


def require(condition: object, claim: str) -> None:
    if not condition:
        raise SystemExit(f"The comparison is void, because this does not hold: {claim}.")
