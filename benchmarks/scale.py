"""Large stores and long traces, beside ones of a tenth their size."""

import json
import shutil
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import DATA, PROGRAMS, ROOT, Row, Sandbox, in_turns, require, spelled
from ktool.units import format_size

_SIZES = 100_000, 10_000


def large_stores(folder: Path) -> Iterator[Row]:
    seed, program = Sandbox(folder), PROGRAMS / "large_store.py"
    seed.ktool("compile", ROOT / "examples/ktool.toml", "-t", "sm_90", "--consumer", "jit")
    large, small = sandboxes = [Sandbox(folder) for _ in _SIZES]
    for sandbox, entries in zip(sandboxes, _SIZES, strict=True):
        sandbox.python(program, "fill", seed.store, sandbox.store, entries)
        require(sandbox.ktool("cache", "verify", "--json").json["checked"] == entries, "the store has its entries")

    runs = in_turns(
        5,
        lambda: large.python(program, "look-up", seed.store, large.store, _SIZES[0]).last_line,
        lambda: small.python(program, "look-up", seed.store, small.store, _SIZES[1]).last_line,
    )
    ours, peer = map(statistics.median, runs)
    yield Row("A lookup at 100,000 entries; at 10,000", *map(spelled, (ours, peer)), f"{ours / peer:.2f}x the time")

    for words in (["ls"], ["ls", "--json"], ["verify"], ["prune", "--max-size", "0"]):
        big, little = (sandbox.ktool("cache", *words) for sandbox in sandboxes)
        result = f"{big.seconds / little.seconds:.1f}x the time, {format_size(big.peak_memory)}"
        times = map(spelled, (big.seconds, little.seconds))
        yield Row(f"`cache {' '.join(words)}` at 100,000 entries; at 10,000", *times, result)


def long_traces(folder: Path) -> Iterator[Row]:
    """The same launches over and over, as in a training loop. The time is that of reading them, less start-up."""
    traces, program = DATA / "traces", PROGRAMS / "read_trace.py"
    nodes = json.dumps(json.loads((traces / "execution_trace.json").read_text(), strict=False)["nodes"])[1:-1]
    forms = {
        "an execution trace": ('{"schema": "chakra", "nodes": [', f"{nodes},\n", "{}]}"),
        "a tritonparse log": ("", (traces / "tritonparse.ndjson").read_text(), ""),
    }
    for title, (start, step, end) in forms.items():
        large, small = sandboxes = [Sandbox(folder), Sandbox(folder)]
        for sandbox, size in zip(sandboxes, (10**9, 10**8), strict=True):
            shutil.copytree(traces / "execution_trace_resources", sandbox.folder / "trace_resources")
            with (sandbox.folder / "trace.json").open("w") as file:
                file.writelines([start, *[step] * (size // len(step)), end])
        runs = in_turns(1, partial(large.python, program, "trace.json"), partial(small.python, program, "trace.json"))
        ours, peer = (statistics.median(run.last_line for run in side) for side in runs)
        result = f"{ours / peer:.1f}x the time, {format_size(runs[0][0].peak_memory)}"
        yield Row(f"Reading {title} of 1 GB; of 100 MB", spelled(ours), spelled(peer), result)
        (large.folder / "trace.json").unlink()
