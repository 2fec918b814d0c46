"""The search for one winner."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ktool.base.digests import canonical, digest
from ktool.base.progress import Progress
from ktool.base.units import format_microseconds
from ktool.build.plans import Candidate, Plan
from ktool.build.pool import CompilePool
from ktool.model.variants import SHORT_KEY, Config
from ktool.store.journal import Journal
from ktool.store.records import UNCHECKED, Binary, Winner, now
from ktool.store.store import Store
from ktool.store.winners import to_beat, to_reuse_for_declared, to_try_first
from ktool.tune.results import SearchResult
from ktool.tune.search.budget import UNLIMITED, Budget
from ktool.tune.search.candidate_queue import Arrival, CandidateQueue
from ktool.tune.search.race import FUNCTION_ENTRANTS, KERNEL_ENTRANTS, Timing, race
from ktool.tune.search.screening import Screening
from ktool.tune.search.trial_client import TrialClient
from ktool.tune.services import TrialService
from ktool.tune.trials import REFERENCE, Fault, tally

_ACTIVITY = "Trials"
_QUORUM = 3  # a budget does not end a search before this many configs can vote
_SIZES_CONSULTED, _CONFIGS_BORROWED = 3, 2


class PlannedLaunch(NamedTuple):
    plan: Plan
    handle: Any  # what a worker opens it by


@dataclass(frozen=True)
class SearchContext:
    store: Store
    pool: CompilePool
    journal: Journal
    progress: Progress
    force: bool = False
    graphs: bool = False  # whether a script's compiled graphs are stored


def search_digest(launches: Sequence[PlannedLaunch]) -> str:
    return digest([(plan.setup, plan.configs) for plan, _ in launches])


def reusable_winner(store: Store, launches: Sequence[PlannedLaunch]) -> Winner | None:
    plan = launches[0].plan
    served = store.winners_for(plan.problem, plan.target.gpu)
    return to_reuse_for_declared(served, search_digest(launches), [launch.plan.configs for launch in launches])


def _trial_digest(candidate: Candidate, binaries: Sequence[Binary]) -> str | None:
    """A digest of all that a trial depends on, where that is known."""
    if not candidate.grid:
        return None
    (binary,) = binaries
    options = binary.variant.options | {"num_stages": None}  # which acts through the binary alone
    return digest(binary.digest, binary.resources, options, candidate.grid)


def _most_needed(binaries: Sequence[Binary]) -> dict[str, int]:
    names = dict.fromkeys(name for binary in binaries for name in binary.resources)
    return {name: max(binary.resources.get(name, 0) for binary in binaries) for name in names}


class Search:
    """The launches share a tuning key. The first is timed, as Triton would time it; a winner must be right on all."""

    def __init__(
        self,
        launches: Sequence[PlannedLaunch],
        trial_client: TrialClient[TrialService],
        context: SearchContext,
        budget: Budget = UNLIMITED,
        *,
        settle_disputes: bool = False,
    ) -> None:
        """With `settle_disputes`, configs that have no majority are raced all the same, as Triton would race them."""
        self._launches, self._trial_client, self._context, self._budget = launches, trial_client, context, budget
        self._settle_disputes = settle_disputes
        self._dispute: str | None = None
        self._plan = launches[0].plan
        self._screenings = [
            Screening(p, trial_client, context.journal, timed=n == 0) for n, (p, _) in enumerate(launches)
        ]
        self._names = self._screenings[0].names
        self._indices = {canonical(config): index for index, config in enumerate(self._plan.configs)}
        self._rejected: dict[str, str] = {}
        self._cut_short = False
        stored = to_beat(context.store.winners_for(self._plan.problem, self._plan.target.gpu))
        self._incumbent = self._index_of(stored.config) if stored else None
        self._baseline = 0 if self._plan.problem.is_function else None  # the chooser's own answer
        self._awaited = {self._incumbent, self._baseline} - {None}  # No budget ends the search before their trials.

    def run(self) -> SearchResult:
        for plan, _ in self._launches[1:]:
            excluded = set(self._names) - {candidate.name for candidate in plan.candidates}
            self._rejected |= dict.fromkeys(excluded, f"{plan.label} has the same tuning key, and does not allow it")
        right, checked = [name for name in self._names if name not in self._rejected], UNCHECKED
        for position, screening in enumerate(self._screenings):
            self._screen(position, [i for i, name in enumerate(screening.names) if name in right])
            result = tally(screening.trials)
            where = f"at {self._launches[position].plan.label}, " if position else ""
            self._rejected |= {name: where + reason for name, reason in result.wrong.items()}
            if result.dispute:
                self._dispute = where + result.dispute
                if not self._settle_disputes:
                    return self._finish(error=self._dispute)
                result = replace(result, right=[name for name in screening.trials if name not in result.wrong])
            if not position:
                right, checked = result.right, result.checked
            right = [name for name in right if name not in self._rejected]
        self._select(0)
        best, timings = self._race(sorted(map(self._names.index, right)))
        if best is None:
            name, reason = next(iter(self._rejected.items()))
            return self._finish(error=f"every config was rejected, such as [{name}]: {reason}")
        winner = self._winner(best, checked, timings)
        for plan, _ in self._launches:  # they may differ in constexpr arguments, and it is right for them all
            if plan is self._plan or plan.problem != self._plan.problem:
                self._context.store.put_winner(replace(winner, problem=plan.problem))
        return self._finish(winner)

    def _race(self, indices: list[int]) -> tuple[int | None, dict[int, Timing]]:
        """Configs that shared a trial are timed as one. The stored winner represents them, or else the first."""
        trials = {index: self._screenings[0].trials[self._names[index]] for index in indices}
        representatives: dict[str, int] = {}
        representative_of = {
            index: representatives.setdefault(trials[index].copy_of or self._names[index], index)
            for index in sorted(indices, key=lambda index: index != self._incumbent)
        }
        first = {index: trials[index].samples for index in representatives.values()}
        measure = functools.partial(self._measure, first=first)
        entrants = FUNCTION_ENTRANTS if self._plan.problem.is_function else KERNEL_ENTRANTS
        best, timings = race(first, measure, self._incumbent, self._baseline, entrants)
        for index, representative in representative_of.items():
            if reason := self._rejected.get(self._names[representative]):
                self._rejected[self._names[index]] = reason
        return best, {index: timings[timed] for index, timed in representative_of.items() if timed in timings}

    def _screen(self, position: int, indices: list[int]) -> None:
        screening, progress = self._screenings[position], self._context.progress
        if self._context.force:
            screening.forget()
        screening.resume()
        self._select(position)
        pending = screening.pending(indices)
        progress.expect(_ACTIVITY, len(pending))
        left = len(pending)
        for index, built in self._arrivals(position, pending):
            candidate = self._launches[position].plan.candidates[index]
            if reason := candidate.refusal or next((each.reason for each in built if each.reason), None):
                self._rejected[candidate.name] = reason
            else:
                binaries = [each.binary for each in built]
                screening.run(index, _trial_digest(candidate, binaries), _most_needed(binaries))
                trial = screening.trials[candidate.name]
                outcome = trial.fault or format_microseconds(min(trial.samples, default=None)) or "checked"
                progress.detail(f"trial: {self._launches[position].plan.title} [{candidate.name}]: {outcome}")
            progress.advance(_ACTIVITY)
            left -= 1
        progress.expect(_ACTIVITY, -left)  # The budget ended before these were tried.

    def _arrivals(self, position: int, indices: list[int]) -> Iterator[Arrival]:
        candidates = self._launches[position].plan.candidates
        candidate_queue = CandidateQueue(
            candidates, self._context.pool, functools.partial(self._trial_client.complete, candidates)
        )
        if position or not self._budget:
            yield from candidate_queue.all_of(indices)
            return
        from ktool.tune.search.proposer import ConfigProposer  # numpy is slow to import

        problem, target = self._plan.problem, self._plan.target.name
        nearest = to_try_first(self._context.store.winners(problem.kernel), problem, target)[:_SIZES_CONSULTED]
        elsewhere = [winner for winner in nearest if winner.problem.tuning_key != problem.tuning_key]
        other_sizes = list(map(self._times_in, elsewhere))
        proposer = ConfigProposer(self._plan.configs, self._first_to_try(nearest), other_sizes=other_sizes)
        self._awaited |= {self._index_of(winner.config) for winner in elsewhere[:1]} - {None}
        yield from candidate_queue.within(self._budget, indices, proposer, self)
        self._cut_short = candidate_queue.is_cut_short

    def _first_to_try(self, nearest: Sequence[Winner]) -> list[int]:
        """The chooser's own answer, the stored winner, and then the best configs of the `nearest` sizes."""
        runners_up = (trial["config"] for winner in nearest for trial in winner.trials[:_CONFIGS_BORROWED])
        borrowed = map(self._index_of, (*(winner.config for winner in nearest), *runners_up))
        found = self._baseline, self._incumbent, *borrowed
        return [index for index in found if index is not None]

    def _times_in(self, winner: Winner) -> dict[int, float]:
        found = ((self._index_of(trial["config"]), trial["time_us"]) for trial in winner.trials)
        return {index: time for index, time in found if index is not None and time}

    def times(self) -> dict[int, float | None]:
        trials = self._screenings[0].trials
        failed = self._rejected.keys() | tally(trials).wrong.keys()
        return {
            index: None if name in failed else min(trials[name].samples)
            for index, name in enumerate(self._names)
            if name in failed or name in trials
        }

    def can_stop(self) -> bool:
        result = tally(self._screenings[0].trials)
        has_quorum = len(result.right) >= (1 if result.checked == REFERENCE else _QUORUM)
        return has_quorum and (not self._awaited or self._awaited <= self.times().keys())

    def _select(self, position: int) -> None:
        plan, handle = self._launches[position]

        def fetch(index: int) -> list[tuple[str, Mapping[str, bytes]]]:
            self._trial_client.complete(plan.candidates, [index])
            binaries = (future.result().binary for future in self._context.pool.submit(plan.candidates[index].tasks))
            return [(binary.key, self._context.store.read_files(binary, assembly=False)) for binary in binaries]

        if self._baseline is not None:  # The worker runs this config as it opens the launch, and would compile it.
            wait(self._context.pool.submit(plan.candidates[self._baseline].tasks))
        self._trial_client.select(handle, fetch)

    def _measure(self, indices: list[int], repeats: int, first: Mapping[int, list[float]]) -> dict[int, list[float]]:
        result = self._trial_client.time(indices, repeats, sum(max(first[index]) for index in indices))
        if not isinstance(result, Fault):
            return result
        if len(indices) == 1:
            self._rejected[self._names[indices[0]]] = result.reason
            return {}
        # There is no telling which one failed, so each is timed alone.
        return {i: samples for index in indices for i, samples in self._measure([index], repeats, first).items()}

    def _index_of(self, config: Config) -> int | None:
        return self._indices.get(canonical(config))

    def _winner(self, best: int, checked: str, timings: Mapping[int, Timing]) -> Winner:
        plan = self._plan
        trials = [
            {
                "config": plan.candidates[index].config,
                "time_us": round(timing.time, 3),
                "spread_us": round(timing.spread, 3),
                "samples": len(timing.samples),
                "resources": self._screenings[0].trials[self._names[index]].resources,
            }
            | self._about_a_function(index)
            for index, timing in sorted(timings.items(), key=lambda item: item[1].time)
        ]
        return Winner.on(
            problem=plan.problem,
            gpu=plan.target.gpu,
            config=plan.candidates[best].config,
            checked=checked,
            time_us=round(timings[best].time, 3),
            spread_us=round(timings[best].spread, 3),
            declared=plan.declares_configs,
            search="" if self._cut_short else search_digest(self._launches),
            trials=trials,
            rejected=self._rejections(),
            measured=now(),
        )

    def _about_a_function(self, index: int) -> dict[str, Any]:
        """Its config need not show in its variants, so these are listed, for `prune` and `--winners-only`."""
        keys = [task.variant.key[:SHORT_KEY] for task in self._plan.candidates[index].tasks]
        return {"variants": keys, "is_own_answer": index == self._baseline} if self._plan.problem.is_function else {}

    def _rejections(self) -> list[dict[str, Any]]:
        tried = {name for screening in self._screenings for name in screening.trials}
        return [
            {"config": c.config, "reason": self._rejected[c.name], "stage": "trial" if c.name in tried else "build"}
            | self._about_a_function(index)
            for index, c in enumerate(self._plan.candidates)
            if c.name in self._rejected
        ]

    def _finish(self, winner: Winner | None = None, error: str | None = None) -> SearchResult:
        if not self._cut_short:
            for screening in self._screenings:
                screening.forget()
        trials = sum(screening.performed for screening in self._screenings)
        about = self._plan.problem, self._plan.target.device, self._plan.title
        return SearchResult(*about, winner, False, error, self._dispute, self._rejections(), trials)
