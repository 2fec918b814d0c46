"""The store's commands at 100,000 entries, beside the same at 10,000."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import PROGRAMS, ROOT, Row, Sandbox, in_turns, require, spelled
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
