"""What serving and the command line cost a program's start and its launches."""

import math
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
    require,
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
    ours.serve(script, flags=())
    with_mega_cache = PROGRAMS / "mega_cache.py", script, artifacts
    Sandbox(folder).python(*with_mega_cache)
    runs = in_turns(
        5,
        lambda: ours.as_fresh_container().serve(script, flags=("--strict-graphs",)),
        lambda: Sandbox(folder).python(*with_mega_cache),
    )
    yield speed_row("First step of compiled_training.py in a fresh container; Mega-Cache", *map(median_seconds, runs))


def first_llama_step(folder: Path) -> Iterator[Row]:
    warm_imports(folder, "torch._inductor.compile_fx", "transformers.models.llama.modeling_llama")
    script, built = WORKLOADS / "llama_steps.py", Sandbox(folder)
    built.ktool("targets", "--save", "gpu.json")
    built.environment["CUDA_VISIBLE_DEVICES"] = ""
    built.ktool("compile", script, "-t", "gpu.json")
    tuned = built.as_fresh_container()
    tuned.ktool("autotune", script)
    yield from time_llama_steps(folder, built, tuned)


def time_llama_steps(folder: Path, built: Sandbox, tuned: Sandbox) -> Iterator[Row]:
    stock, program = Sandbox(folder), PROGRAMS / "time_llama_steps.py"
    with_mega_cache = PROGRAMS / "mega_cache.py", program, folder / "mega-cache"
    cold = stock.python(*with_mega_cache).last_line
    untuned = built.as_fresh_container().serve(program, flags=()).last_line
    runs = in_turns(
        5,
        lambda: tuned.as_fresh_container().serve(program, flags=("--strict-graphs",)).last_line,
        lambda: stock.python(program).last_line,
        lambda: Sandbox(folder).python(*with_mega_cache).last_line,
    )
    losses = (run["loss"] for side in (*runs, [untuned]) for run in side)
    require(all(math.isclose(loss, cold["loss"], rel_tol=1e-3) for loss in losses), "every run has the same loss")
    ours, warm, mega_cache = (statistics.median(run["first"] for run in side) for side in runs)
    yield speed_row("First step of llama_steps.py, built with no GPU; stock, cold", untuned["first"], cold["first"])
    yield speed_row("The same after one autotune; stock, cold", ours, cold["first"])
    yield speed_row("The same; stock, with warm caches in place", ours, warm)
    yield speed_row("The same; Mega-Cache", ours, mega_cache)
    ours, peer = (statistics.median(run["later"] for run in side) for side in runs[:2])
    yield Row("A later step; stock", *map(spelled, (ours, peer)), f"{ours / peer - 1:+.1%}")


def steady_launch(folder: Path) -> Iterator[Row]:
    served, stock, program = Sandbox(folder), Sandbox(folder), PROGRAMS / "launch_loop.py"
    served.ktool("autotune", program)
    stock.python(program)
    runs = in_turns(5, lambda: served.serve(program), lambda: stock.python(program))
    ours, peer = (statistics.median(run.last_line for run in side) for side in runs)
    yield Row("A launch in steady state; stock", *map(spelled, (ours, peer)), f"{ours / peer - 1:+.1%}")
