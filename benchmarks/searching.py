"""The budgeted search, replayed on timings that a real GPU gave for every config of a large space."""

import json
import random
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import DATA, WORKLOADS, Row
from ktool.inputs.manifest import read_manifest
from ktool.model.variants import Config, format_values
from ktool.tune.search.proposer import ConfigProposer

_SPACES = "matmul", "moe", "attention"
_SEEDS = 50
_AT_ONCE, _REFILL = 12, 4  # as for a tenth of such a space on ten cores or more


def recorded_samples(space: str = "matmul") -> dict[str, dict[str, list[float]]]:
    """By size and config. One that needs too much shared memory has none."""
    return dict(json.loads((DATA / f"{space}_wide_timings.json").read_text())["microseconds"])


def recorded_times(space: str = "matmul") -> dict[str, dict[str, float]]:
    samples = recorded_samples(space).items()
    return {size: {name: statistics.fmean(times) for name, times in configs.items()} for size, configs in samples}


def recorded_winners(space: str = "matmul") -> list[Config]:
    """The fastest config of the space at each size."""
    configs = {format_values(config): config for config in _configs_of(space)}
    sizes = recorded_times(space).values()
    return [configs[min(configs.keys() & times.keys(), key=lambda name: (times[name], name))] for times in sizes]


def _configs_of(space: str) -> Sequence[Config]:
    return read_manifest(WORKLOADS / f"{space}_wide.toml").kernels[0].configs


def replay_recordings(folder: Path) -> Iterator[Row]:
    for space in _SPACES:
        yield from _replay(space)


def _replay(space: str) -> Iterator[Row]:
    configs = _configs_of(space)
    names, allowance = list(map(format_values, configs)), len(configs) // 10
    sizes = list(zip(recorded_samples(space).values(), recorded_times(space).values(), strict=True))
    alone, blind, informed, uninformed = [], [], [], []
    for seed in range(_SEEDS):
        earlier: list[dict[int, float]] = []
        for samples, times in random.Random(seed).sample(sizes, len(sizes)):

            def loss(indices: list[int], times: dict[str, float] = times) -> float:
                # A function's recording also has its chooser's own answer, which is no part of the space.
                best = min(times[name] for name in names if name in times)
                return min(times[names[i]] for i in indices if names[i] in times) / best - 1

            chance = random.Random(seed)
            seen = [min(chance.sample(samples[name], 2)) if name in samples else None for name in names]
            tried = _tried(ConfigProposer(configs, seed=seed), seen, allowance)
            alone.append(loss(tried))
            blind.append(loss(chance.sample(range(len(names)), allowance)))
            if earlier:
                first = [index for found in earlier for index in sorted(found, key=found.__getitem__)[:2]]
                tried = _tried(ConfigProposer(configs, first, seed, earlier), seen, allowance)
                informed.append(loss(tried))
                uninformed.append(alone[-1])
            earlier.append({index: time for index in tried if (time := seen[index])})
    work = f"Within 3% of the best of the {len(names)} configs of {space}_wide.toml after {allowance}"
    yield _row(f"{work}; a random choice", alone, blind)
    yield _row("The same, after other sizes; each size alone", informed, uninformed)


def _row(work: str, ours: list[float], peer: list[float]) -> Row:
    shares = (f"{statistics.fmean(loss <= 0.03 for loss in side):.0%} of searches" for side in (ours, peer))
    return Row(work, *shares, f"{len(ours)} searches: mean {statistics.fmean(ours):+.1%}, worst {max(ours):+.1%}")


def _tried(proposer: ConfigProposer, seen: list[float | None], allowance: int) -> list[int]:
    times: dict[int, float | None] = {}
    pending: list[int] = []
    while len(times) < allowance:
        if len(pending) <= _AT_ONCE - _REFILL and (left := allowance - len(times) - len(pending)):
            untried = set(range(len(seen))) - {*times, *pending}
            pending += proposer.propose(min(_AT_ONCE - len(pending), left), untried, pending, times)
        index = pending.pop(0)
        times[index] = seen[index]
    return list(times)
