"""The real search, on timings that record_timings.py took on a GPU."""

import itertools
import json
from concurrent.futures import Future
from dataclasses import replace

from conftest import DATA
from records import PROBLEM, variant

from ktool.build.plans import Candidate, CompileTask, Plan
from ktool.build.pool import Built
from ktool.model.targets import parse_target
from ktool.store.journal import Journal
from ktool.store.records import Binary, Verdict
from ktool.store.store import Store
from ktool.tune.search.budget import UNLIMITED
from ktool.tune.search.search import PlannedLaunch, Search, SearchContext
from ktool.tune.trials import Fault, Trial

SHAPES = json.loads((DATA / "matmul_timings.json").read_text())["microseconds"]
H100 = parse_target("h100")


class Replay:
    """A trial client, a pool and a progress display in one, with recorded samples in place of a GPU."""

    jobs = 16

    def __init__(self, samples, start=0, wrong=(), stop_after=None, fails_later=None, same_code=None):
        self.streams = [itertools.islice(itertools.cycle(times), start, None) for times in samples]
        self.wrong, self.stop_after, self.fails_later = wrong, stop_after, fails_later
        self.checked, self.launches, self.compiled, self.same_code = [], 0, set(), same_code or {}
        self.unusable = {index for index, times in enumerate(samples) if not times}
        self.steps_done = self.steps_expected = 0

    def select(self, launch, fetch):
        self.launch = launch

    def complete(self, candidates, indices): ...

    def check(self, index, name, groups):
        if len(self.checked) == self.stop_after:
            raise KeyboardInterrupt
        self.checked.append(index)
        return Trial(fault="wrong") if (self.launch, index) in self.wrong else Trial(group=next(iter(groups), name))

    def time(self, indices, repeats, expected_us=0):
        if expected_us and self.fails_later in indices:
            return Fault("fault: now and then")
        self.launches += len(indices) * repeats
        return {index: list(itertools.islice(self.streams[index], repeats)) for index in indices}

    def submit(self, tasks, rank=0):
        futures = []
        for task in tasks:
            futures.append(Future())
            futures[-1].set_result(Built(self.binary(task), "cached"))
        return futures

    def has_built(self, task):
        return int(task.place) in self.compiled

    def binary(self, task):
        """One with no samples needs too much shared memory."""
        index = int(task.place)
        self.compiled.add(index)
        verdict = Verdict("unusable", "too large") if index in self.unusable else None
        return Binary(task.variant, task.config, verdict, files={"cubin": str(self.same_code.get(index, index))})

    def expect(self, activity, steps):
        self.steps_expected += steps

    def advance(self, activity, steps=1):
        self.steps_done += steps

    def detail(self, message): ...


def launches_of(samples, count=1, configs=None, problem=PROBLEM, grids=None):
    configs, grids = configs or [{"BLOCK": n} for n in range(len(samples))], grids or [None] * len(samples)
    tasks = (CompileTask(variant(n), config, H100, str(n), b"", {}) for n, config in enumerate(configs))
    candidates = [Candidate(task.config, task, grid=grid) for task, grid in zip(tasks, grids, strict=True)]
    plan = Plan(problem, "n=1024", H100, "jit", candidates)
    return [PlannedLaunch(replace(plan, setup=str(position)), position) for position in range(count)]


def search(folder, samples, count=1, budget=UNLIMITED, force=False, space=None, **behaviour):
    store, replay = Store(folder), Replay(samples, **behaviour)
    context = SearchContext(store, replay, Journal(store), replay, force)
    return Search(launches_of(samples, count, **space or {}), replay, context, budget).run(), replay
