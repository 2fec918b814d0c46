"""`ktool autotune` for a script: a search for each autotuned launch, while its process waits.

Searches run one at a time, so that none disturbs the timings of another, and every rank goes on with one winner.
"""

import itertools
import threading
import uuid
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from ktool.build.plans import EarlyTasks
from ktool.capture.protocols import Playable
from ktool.capture.script import Script, describe_exit
from ktool.errors import KtoolError
from ktool.model.targets import Target
from ktool.serve.events import EVENTS_VARIABLE, HOST_BUILD
from ktool.serve.summary import choices_used, graphs_by_kernel, summary_of
from ktool.settings import GRAPHS_VARIABLE, RETUNE_VARIABLE
from ktool.store.layer import name_of, winner_name
from ktool.store.records import Artifact, Winner
from ktool.tune.messages import RanOn, Reuse, Tune
from ktool.tune.results import SearchResult
from ktool.tune.search.budget import Budget
from ktool.tune.search.search import PlannedLaunch, Search, SearchContext
from ktool.tune.search.trial_client import TransferClient, TrialClient
from ktool.tune.services import TrialService, load_script_worker, load_trace_worker, load_transfer_worker
from ktool.tune.trials import NoRoomError
from ktool.workers.attached import Attach, Failure, Leave
from ktool.workers.calls import Answers, Service
from ktool.workers.command import AttachedProcess, RunningCommand
from ktool.workers.conversation import WorkerLostError
from ktool.workers.group import Worker, WorkerGroup

_Process = Worker[TrialService] | AttachedProcess[TrialService]
_AFTER_A_FAILURE = "Check that it runs without ktool; finished searches are in the store."


class ScriptTuning:
    def __init__(
        self,
        script: Script | Playable,
        worker_group: WorkerGroup,
        context: SearchContext,
        trial_timeout: float,
        budget: Budget,
    ) -> None:
        self.results: dict[str, SearchResult] = {}  # by the winner's name in the store
        self.notes: list[str] = []
        self.devices: dict[str, Target] = {}
        self.choices: list[Winner | Artifact] = []  # those of a search, and Inductor's timings
        self.graphs: dict[str, str] = {}  # as in a TuneReport
        self.compiled = self.trials = 0  # by the script itself: kernels with no autotuner, and Inductor's own timing
        self._script, self._context, self._timeout, self._budget = script, context, trial_timeout, budget
        self._events = Path(worker_group.scratch, f"{uuid.uuid4()}.events")
        self._events.touch()
        retune = "all" if context.force else "unchecked"
        self._variables = {EVENTS_VARIABLE: str(self._events), RETUNE_VARIABLE: retune}
        self._variables[GRAPHS_VARIABLE] = str(int(context.graphs))
        self._worker_group, self._searching = worker_group, threading.Lock()
        self._gpu: Hashable = None  # where the worker for the trials has run
        transfer = Service(load_transfer_worker, context.store)
        given = dict(script.variables) if isinstance(script, Script) else {}
        self._trial_client = TransferClient(lambda: worker_group.start(transfer, environment=given), trial_timeout)

    def run(self) -> None:
        """After an error, the group ends the worker for the trials, so that no config is blamed for its death."""
        self._trial_client.warm_up()
        if isinstance(self._script, Script):
            self._run_script(self._script)
        else:
            self._play(self._script)
        self._trial_client.close()
        lines = self._events.read_bytes().splitlines()
        summary = summary_of(lines)
        self.compiled, self.trials = summary.compiled, summary.trials
        self.notes += [warning for warning in summary.warnings if not warning.startswith(HOST_BUILD)]
        self.graphs = graphs_by_kernel(lines)
        used = map(self._context.store.record, choices_used(lines))
        self.choices = [c for c in used if isinstance(c, Artifact) or (isinstance(c, Winner) and c.was_searched)]
        for choice in self.choices:
            if isinstance(choice, Winner) and choice.is_complete:
                self.results.setdefault(name_of(choice), SearchResult.reusing(choice))
        self._script.require({*summary.kernels, *(result.problem.kernel for result in self.results.values())})
        if not self.results:
            self.notes.append(f"{self._script} launched no kernel with several configs.")

    def _run_script(self, script: Script) -> None:
        causes: list[str] = []
        numbers = itertools.count()

        def admit(message: Attach) -> Service[object]:
            return Service(load_script_worker, script.checks, self._context.store, next(numbers) == 0)

        def note_failure(failure: Failure) -> bool:
            causes.append(failure.cause)
            return False

        def answers_for(process: AttachedProcess[TrialService]) -> Answers:
            def end_trials(message: Leave) -> None:
                """The worker then lets go of the GPU while the script does, and not afterwards."""
                with self._searching:
                    if process.pid == command.pid:
                        self._trial_client.close()

            own = Attach.answered_by(admit) | Failure.answered_by(note_failure) | Leave.answered_by(end_trials)
            return own | self._answers_for(process)

        environment = script.environment(self._worker_group.private_environment() | self._variables)
        command = RunningCommand(script.command_line, script.folder, environment, self._worker_group, answers_for)
        if code := command.wait():
            raise KtoolError(f"{script} {describe_exit(code, causes)}. {_AFTER_A_FAILURE}")

    def _play(self, trace: Playable) -> None:
        service = Service(load_trace_worker, trace, self._context.store)
        worker = self._worker_group.start(service, environment=self._variables)
        try:
            self.notes += worker.proxy(answer=self._answers_for(worker)).run()
        except WorkerLostError as lost:
            raise KtoolError(f"{trace} {lost}. {_AFTER_A_FAILURE}") from None
        finally:
            worker.kill()

    def _answers_for(self, process: _Process) -> dict[type, Callable[[Any], object]]:
        return (
            EarlyTasks.answered_by(self._start_early)
            | Reuse.answered_by(self._note_reuse)
            | RanOn.answered_by(lambda message: self.devices.update({message.target.device: message.target}))
            | Tune.answered_by(lambda message: self._tune(message, process))
        )

    def _start_early(self, message: EarlyTasks) -> None:
        if not self._budget:
            self._context.pool.submit(message.tasks)

    def _note_reuse(self, message: Reuse) -> None:
        self.results.setdefault(name_of(message.winner), SearchResult.reusing(message.winner))

    def _tune(self, message: Tune, process: _Process) -> Winner | None:
        plan = message.plan
        with self._searching:
            known = self.results.get(winner_name(plan.problem, plan.target.device, was_searched=True))
            if known and known.winner and known.winner.config in plan.configs:  # Another rank came first.
                return known.winner
            if self._gpu not in (None, message.gpu):  # A process cannot change the GPUs that it sees.
                self._trial_client.close()
            self._gpu = message.gpu
            try:
                return self._search(message, process)
            except NoRoomError as error:
                self.notes.append(f"{plan.title} was left to stock tuning, unchecked, because {error}.")
                return None
            finally:
                self._trial_client.release()

    def _search(self, message: Tune, process: _Process) -> Winner | None:
        plan, obstacle = message.plan, message.obstacle
        trial_client: TrialClient[TrialService] = self._trial_client
        self.devices[plan.target.device] = plan.target
        if not obstacle:
            try:
                self._trial_client.open(message.folder)
            except KtoolError as error:
                self._trial_client.release()
                obstacle = f"another process cannot take it ({str(error).splitlines()[-1]})"
        if obstacle:
            self.notes.append(f"{plan.title} was timed in the script's own process, because {obstacle}.")
            trial_client = TrialClient(lambda: self._living(process), self._timeout)
        # How many launches are still to come is unknown, so each search may use half of the time that is left.
        budget = self._budget.for_one_of(2)
        result = Search(
            [PlannedLaunch(plan, message.folder)], trial_client, self._context, budget, settle_disputes=True
        ).run()
        if result.error:  # It may need something that only the script's process has, such as pinned memory.
            self.notes.append(f"{plan.title} was left to stock tuning, unchecked, because {result.error}.")
        else:
            self.results[winner_name(plan.problem, plan.target.device, was_searched=True)] = result
        return result.winner

    def _living(self, process: _Process) -> _Process:
        if not process.is_alive:
            raise KtoolError(
                f"a config faulted or hung in the process of {self._script}, which cannot go on. "
                "Remove that config, or declare the kernel in a manifest, where trials get a process of their own."
            )
        return process
