"""Finding the fastest config with few timings. Candidates are numbered in the order they were declared."""

import functools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

FIRST_SAMPLES = 2
# How far behind the best a config may be and still enter each later round, and how often that round times it.
ROUNDS = ((1.2, 6), (1.05, 30))
# The host paces the timings of a function, so each takes milliseconds. These many of the fastest enter each round.
FUNCTION_ENTRANTS = 24, 8
KERNEL_ENTRANTS = None, None
# On kernels of a few microseconds, timings jitter by about this much whatever the config.
JITTER_US = 0.5
DISTURBED = 1.25  # a sample this many times the median is left out
MIN_TIE = 0.005
MIN_NOISE = 0.01

# Times the candidates in turn, so many times over. A candidate that fails is left out of the result.
Measure = Callable[[list[int], int], Mapping[int, Sequence[float]]]


@dataclass(frozen=True)
class Timing:
    samples: Sequence[float]  # microseconds

    @property
    def time(self) -> float:
        """A mean, since some configs take either of two times, and a median would be one of those by chance."""
        return statistics.fmean(self._undisturbed)

    @property
    def spread(self) -> float:
        """The interquartile range."""
        if len(self.samples) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return high - low

    @property
    def uncertainty(self) -> float:
        """The standard error of `time`."""
        return statistics.pstdev(self._undisturbed) / math.sqrt(len(self._undisturbed))

    @functools.cached_property
    def _undisturbed(self) -> list[float]:
        limit = statistics.median_low(self.samples) * DISTURBED + JITTER_US
        return [sample for sample in self.samples if sample <= limit]


def race(
    first: Mapping[int, Sequence[float]],
    measure: Measure,
    incumbent: int | None = None,
    baseline: int | None = None,
    entrants: Sequence[int | None] = KERNEL_ENTRANTS,
) -> tuple[int | None, dict[int, Timing]]:
    """The winner, and each candidate's latest timing.

    The `incumbent`, a stored winner, runs in every round. So does the `baseline`, and no winner is slower than that.
    """
    timings = {index: Timing(samples) for index, samples in first.items()}
    remaining = sorted(timings)
    for (margin, repeats), most in zip(ROUNDS, entrants, strict=True):
        if not remaining:
            break
        # A disturbance only ever adds time, so a config's best sample is the fair reason to keep it.
        limit = min(timings[index].time for index in remaining) * margin + JITTER_US
        fastest = sorted(remaining, key=lambda index: min(timings[index].samples))[:most]
        close = {index for index in fastest if min(timings[index].samples) <= limit}
        kept = [index for index in remaining if index in close or index in (incumbent, baseline)]
        measured = measure(kept, repeats)
        if failed := set(kept) - set(measured):
            others = {index: timing.samples for index, timing in timings.items() if index not in failed}
            return race(others, measure, incumbent, baseline, entrants)
        timings |= {index: Timing(samples) for index, samples in measured.items()}
        remaining = kept
    if baseline is not None and baseline in remaining:
        remaining = [index for index in remaining if timings[index].time <= timings[baseline].time]
    return _pick({index: timings[index] for index in remaining}, incumbent) if remaining else None, timings


def _pick(finalists: Mapping[int, Timing], incumbent: int | None) -> int:
    best = min(finalists.values(), key=lambda timing: timing.time)
    if incumbent is not None and incumbent in finalists:
        stored = finalists[incumbent]
        if stored.time - best.time <= max(MIN_NOISE * best.time, stored.spread, best.spread):
            return incumbent
    tie = max(MIN_TIE * best.time, best.uncertainty)
    return min(index for index, timing in finalists.items() if timing.time - best.time <= tie)
