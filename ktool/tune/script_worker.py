"""Running a script on the GPU, and stopping at each autotuned launch to ask for its winner. This runs in a worker."""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from ktool.build.planner import Planner
from ktool.build.plans import Planning
from ktool.build.space import Space
from ktool.capture.script import Script
from ktool.compat.autotuning import Choice, TuningCall
from ktool.compat.gpu import current_device
from ktool.errors import describe
from ktool.launches import Launch
from ktool.serve.activation import activate
from ktool.serve.environment import serve_children, serving_variables
from ktool.serve.winners import WinnerServer, first_allowed, problem_for
from ktool.store.records import UNCHECKED, Winner
from ktool.store.store import Store
from ktool.tune.buffers import Buffers
from ktool.tune.parcel import pointed_at, write_parcel
from ktool.tune.questions import Reuse, Tune
from ktool.tune.subject import Subject, subject_of
from ktool.tune.worker import BenchHost, require_gpu
from ktool.workers import ask_parent


class ScriptWorker(BenchHost, WinnerServer):
    def __init__(self, script: Script, store: Store, force: bool) -> None:
        self._script, self._store, self._force = script, store, force
        self._settled: set[str] = set()  # winners that this run has searched for
        self._subject: Subject | None = None
        self._is_tuning = False
        if not torch.cuda.device_count():  # this does not start CUDA, whose settings the script may yet change
            require_gpu()
        serve_children(serving_variables(store.root))
        activate(self)

    def run(self) -> None:
        self._script.run()

    def open(self, launch: object) -> None:
        """For a launch that cannot leave this process."""
        assert self._subject is not None
        subject = self._subject
        self.set_up(lambda: subject)

    def choose(self, call: TuningCall) -> Choice | None:
        # There are no real tensors while torch.compile traces, and nothing can be timed while a graph is captured.
        # A launch during a search is ktool's own use of a torch operator that a library has replaced.
        if call.grid is None or len(call.configs) == 1 or self._is_tuning or torch.cuda.is_current_stream_capturing():
            return super().choose(call)
        stored = self._store.winners_for(problem_for(call), current_device()[1])
        if found := first_allowed([winner for winner in stored if self._stands(winner)], call):
            self._store.touch(found[0])
            ask_parent(Reuse(found[0]))
            return Choice(found[1], found[0].time_us)
        self._is_tuning = True
        try:
            with torch.no_grad(), torch.autocast("cuda", enabled=False):
                return self._tune(call)
        finally:
            self._is_tuning = False

    def _stands(self, winner: Winner) -> bool:
        return winner.key in self._settled or not (self._force or winner.checked == UNCHECKED or not winner.search)

    def _tune(self, call: TuningCall) -> Choice | None:
        space = Space(Launch(call.autotuner, "", call.arguments, call.grid, checks=self._script.checks))
        memory = pointed_at(call.arguments)
        # Working out a config's call runs its pre_hook, which may write to the program's tensors.
        untouched = Buffers(call.arguments) if any(config.pre_hook for config in call.configs) else None
        plan = Planner(Planning(require_gpu())).for_jit(space)
        subject = subject_of(space)
        entrants = {index: subject.entrant(index) for index, candidate in enumerate(plan.candidates) if candidate.order}
        if untouched:
            untouched.restore()
        self._subject = replace(subject, arguments=subject.arguments | memory, entrant=entrants.__getitem__)
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # the trials need the room
        with tempfile.TemporaryDirectory() as folder:
            obstacle = "its arguments hold addresses of other tensors" if memory else None
            try:
                if not obstacle:
                    write_parcel(subject, entrants, space.function, Path(folder))
            except Exception as error:
                obstacle = f"it cannot be sent to another process ({describe(error)})"
            winner: Winner | None = ask_parent(Tune(replace(plan, label=plan.problem.label), Path(folder), obstacle))
        if self.bench:
            self.bench.buffers.restore()
        self.bench = self._subject = None
        if winner is None:
            return None
        self._settled.add(winner.key)
        return Choice(space.live_configs[space.configs.index(winner.config)], winner.time_us)
