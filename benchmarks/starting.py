"""What serving and the command line cost a program's start and its launches."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    PROGRAMS,
    ROOT,
    WORKLOADS,
    Row,
    Sandbox,
    in_turns,
    median_seconds,
    speed_row,
    spelled,
    warm_imports,
)


def light_commands(folder: Path) -> Iterator[Row]:
    sandbox = Sandbox(folder)
    sandbox.ktool("compile", ROOT / "examples/ktool.toml", "-t", "sm_90,gfx942")
    for words in (["--help"], ["cache", "ls"]):
        runs = in_turns(
            31, lambda words=words: sandbox.ktool(*words), lambda: sandbox.python("-c", "import typer, rich.table")
        )
        yield speed_row(f"`ktool {' '.join(words)}`; `import typer, rich.table`", *map(median_seconds, runs))


def plain_child(folder: Path) -> Iterator[Row]:
    served, stock = Sandbox(folder), Sandbox(folder)
    served.serve_from_now_on()
    runs = in_turns(1001, lambda: served.python("-c", ""), lambda: stock.python("-c", ""))
    # A shared machine's speed swings by more than the difference, so each run is set against its neighbour.
    added = statistics.median(ours.seconds - peer.seconds for ours, peer in zip(*runs, strict=True))
    times = (spelled(median_seconds(side)) for side in runs)
    yield Row("Start of a Python child that never imports triton; stock", *times, f"{added * 1000:+.1f} ms")


def compiled_training(folder: Path) -> Iterator[Row]:
    warm_imports(folder, "torch._inductor.compile_fx")
    ours, script, artifacts = Sandbox(folder), WORKLOADS / "compiled_training.py", folder / "mega-cache"
    ours.serve(script, flags=("--graphs",))
    with_mega_cache = PROGRAMS / "mega_cache.py", script, artifacts
    Sandbox(folder).python(*with_mega_cache)
    runs = in_turns(
        5,
        lambda: ours.as_fresh_container().serve(script, flags=("--graphs", "--strict")),
        lambda: Sandbox(folder).python(*with_mega_cache),
    )
    yield speed_row("First step of compiled_training.py in a fresh container; Mega-Cache", *map(median_seconds, runs))


def steady_launch(folder: Path) -> Iterator[Row]:
    served, stock, program = Sandbox(folder), Sandbox(folder), PROGRAMS / "launch_loop.py"
    served.ktool("autotune", program)
    stock.python(program)
    runs = in_turns(5, lambda: served.serve(program), lambda: stock.python(program))
    ours, peer = (statistics.median(run.last_line for run in side) for side in runs)
    yield Row("A launch in steady state; stock", *map(spelled, (ours, peer)), f"{ours / peer - 1:+.1%}")
