"""Capturing a script or a command: it runs with the user's files guarded, and its processes report their launches."""

import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ktool.base.digests import digest
from ktool.base.progress import Progress
from ktool.base.units import format_duration, some_of
from ktool.build.plan_sources import PLANNING
from ktool.build.plans import Messages, Needs, Plan, PlannedGraph, PlannerOptions
from ktool.capture.messages import Collect, Compiling, Findings, Joined, Post
from ktool.capture.script import CAPTURE_VARIABLE, RECORDING_ROUTE, Script, describe_exit, variables_for_capture
from ktool.capture.turns import Turn, Turns
from ktool.errors import KtoolError
from ktool.sandbox.guard import Guard
from ktool.sandbox.kept import usual_kept
from ktool.store.layer import name_of
from ktool.store.store import Store
from ktool.workers.activity import Activity
from ktool.workers.attached import Attach, Failure, Leave
from ktool.workers.calls import Answers, Service
from ktool.workers.command import AttachedProcess, RunningCommand
from ktool.workers.group import NO_GPU, WorkerGroup

_INTERVAL = 0.25  # seconds between looks at the processes
_IDLE_WORTH_A_HINT = 5.0  # seconds
_TIME_TO_STOP = 2.0  # seconds, after an interrupt
_OPERATORS_NAMED = 20
_OUT_OF_MEMORY = re.compile(r"MemoryError|can't allocate memory|not enough memory|Cannot allocate memory|SIGKILL")
_UNSEEN = " No process of it was seen to import torch. If it sets PYTHONPATH, have it add to the old value."
_COUNTS_GPUS = re.compile(r"(requested|at least|requires?|needs?)\W+(\d+\W+)?gpu|device_count", re.IGNORECASE)


@dataclass(frozen=True)
class CaptureOptions:
    tensors: str  # the torch device that a script's tensors really live on
    allowed_writes: tuple[Path, ...]
    stop_when_idle: float | None  # seconds
    keep_going: bool
    graphs: bool
    at_once: int  # processes of one command
    failed: threading.Event = field(default_factory=threading.Event)  # shared by the scripts of one build


def load_process_planner() -> Callable[[PlannerOptions, str, str, Store], object]:
    from ktool.capture.planner import ProcessPlanner

    return ProcessPlanner


class ScriptCapture:
    """The source of one script's plans for one target. Whatever ends the script, its launches so far are kept."""

    def __init__(
        self,
        script: Script,
        planner_options: PlannerOptions,
        options: CaptureOptions,
        store: Store,
        progress: Progress,
        worker_group: WorkerGroup,
    ) -> None:
        self._script, self._target, self._options = script, planner_options.target, options
        self._store, self._progress, self._worker_group = store, progress, worker_group
        self._service = Service(load_process_planner, planner_options, str(script), options.tensors, store)
        self._turns = Turns(options.at_once, options.stop_when_idle)
        self._findings, self._lock = Findings(), threading.Lock()
        self._known: set[Hashable] = set()
        self._failures: list[tuple[Turn, str]] = []
        self._has_run = self._was_attached = self._hid_a_failure = False
        self._deadline: float | None = None

    def plan(self, consumer: str, answer: Answers) -> list[Plan]:
        """The script runs once, for both consumers."""
        if not self._has_run:
            self._has_run = True
            if self._options.failed.is_set() and not self._options.keep_going:
                self.messages().failures.append(f"{self._script} was not run, after that. --keep-going would run it.")
            else:
                self._judge(self._run(answer))
        return [plan for plan in self._findings.plans if plan.consumer == consumer]

    def needs(self) -> Needs:
        return self._findings.needs

    def graphs(self) -> list[PlannedGraph]:
        return self._findings.graphs

    def messages(self) -> Messages:
        return self._findings.messages

    def cut_short(self) -> bool:
        self._deadline = time.monotonic() + _TIME_TO_STOP  # This changes nothing if the script has ended.
        return bool(self._findings.plans)

    def close(self) -> None:
        """Its processes have ended by now."""

    def _run(self, answer: Answers) -> int | None:
        """Returns the exit code, or None if ktool ended the command."""
        script, scratch = self._script, self._worker_group.scratch
        own = self._worker_group.private_environment() | NO_GPU | variables_for_capture(self._target, self._store)
        environment = script.environment(own)
        # A capture only marks choices as used. The store's folder may hold other things of the user's.
        used = (self._store.root / section for section in ("winners", "timings"))
        kept = scratch, *used, *self._options.allowed_writes, *usual_kept(script.environment({}), script.folder)
        guard = Guard(Path(tempfile.mkdtemp(dir=scratch)), kept)
        command: RunningCommand[object] = RunningCommand(
            guard.command(script.command_line),
            script.folder,
            environment,
            self._worker_group,
            lambda process: {**answer, **self._answers_for(process)},
        )
        try:
            was_ended = self._watch(command)
        finally:
            self._turns.end()
            self._progress.remark(PLANNING, "")
        code = command.wait()
        if diverted := guard.diverted():
            names = some_of([os.path.relpath(path) if Path.cwd() in path.parents else str(path) for path in diverted])
            note = f"what {script} wrote or deleted was not kept: {names}. --allow-writes names folders to keep."
            self.messages().notes.append(note)
        return None if was_ended else code

    def _watch(self, command: RunningCommand[object]) -> bool:
        """Returns whether ktool had to end the command."""
        activity, turns = Activity(command.pid), self._turns
        while not command.has_ended(_INTERVAL):
            turns.advance(activity)
            self._progress.remark(PLANNING, self._hint())
            if self._deadline is not None:
                turns.stop_all()
            if turns.is_stuck:
                self.messages().warnings.append(f"{self._script} did not stop when asked to, and was killed.")
            elif turns.is_spent and turns.bystanders:
                self.messages().warnings.append(
                    f"a process of {self._script} was ended while it waited, before it had launched a kernel. "
                    "If it has some, give --stop-when-idle more time."
                )
            is_due = self._deadline is not None and (time.monotonic() > self._deadline or not turns.is_anyone_planning)
            if is_due or turns.is_spent or turns.is_stuck:
                command.kill()
                return True
        return False

    def _hint(self) -> str:
        if (idle := self._turns.idle_seconds) < _IDLE_WORTH_A_HINT:
            return ""
        remedy = " (--stop-when-idle would end the script)" if self._options.stop_when_idle is None else ""
        return f"no new kernel for {format_duration(round(idle))}{remedy}"

    def _answers_for(self, process: AttachedProcess[object]) -> Answers:
        turn, seen = self._turns.register(process), set[Hashable]()

        def admit(message: Attach) -> Service[object]:
            self._was_attached = True
            self._turns.wait_for(turn, message.rank)
            return self._service

        def take(findings: Findings) -> None:
            variants = {task.variant.identity for plan in findings.plans for task in plan.tasks}
            turn.has_launched |= bool(findings.plans)
            if not variants <= seen:  # It is new to this process: a later rank goes through what the first one did.
                seen.update(variants)
                self._turns.note_news(turn)
            with self._lock:
                plans, graphs = self._new(findings.plans), self._new_graphs(findings.graphs)
                self._findings.add(replace(findings, plans=plans, graphs=graphs))

        def note_compile(message: Compiling) -> None:
            turn.compiles += 1 if message.is_under_way else -1
            self._turns.note_news(turn)

        def note_failure(failure: Failure) -> bool:
            self._failures.append((turn, failure.cause))
            hides = self._options.keep_going and turn.is_rank
            self._hid_a_failure |= hides
            return hides

        return (
            Attach.answered_by(admit)
            | Findings.answered_by(take)
            | Compiling.answered_by(note_compile)
            | Failure.answered_by(note_failure)
            | Joined.answered_by(lambda joined: self._turns.join(turn, joined.job, joined.rank))
            | Leave.answered_by(lambda _: self._turns.leave(turn))
            | Post.answered_by(lambda post: self._turns.post(post.address, post.content))
            | Collect.answered_by(lambda wanted: self._turns.collect(turn, wanted.address, wanted.source))
        )

    def _new(self, plans: list[Plan]) -> list[Plan]:
        """Ranks and steps mostly repeat each other, and each plan holds its kernels."""
        new = []
        for plan in plans:
            outcomes = tuple(c.task.variant.identity if c.task else c.refusal for c in plan.candidates)
            if (
                identity := (repr(plan.problem), plan.consumer, plan.is_extra, plan.varying, outcomes)
            ) not in self._known:
                self._known.add(identity)
                new.append(plan)
        return new

    def _new_graphs(self, graphs: list[PlannedGraph]) -> list[PlannedGraph]:
        found = {name_of(g.record) if g.record else (g.name, g.key, g.reason, digest(g.modules)): g for g in graphs}
        new = [graph for identity, graph in found.items() if identity not in self._known]
        self._known.update(found)
        return new

    def _judge(self, code: int | None) -> None:
        messages, stopped = self.messages(), self._turns.stopped
        if self._deadline is not None:
            messages.failures.append(f"{self._script} was interrupted. What it had launched by then is built.")
            return
        if skipped := sorted(set(self._findings.skipped_operators)):
            messages.warnings.append(
                f"{self._script} calls operators that need a GPU. They were skipped, with any kernels that they would "
                f"have launched, and their results were made up: {some_of(skipped, _OPERATORS_NAMED)}."
            )
        if stopped:
            idle = format_duration(self._options.stop_when_idle or 0)
            messages.notes.append(f"{self._script} was stopped after {idle} with no new variant or graph.")
        # A server may well mind that its worker was stopped. A launcher of ranks takes that for a success.
        excused = set() if any(turn.is_rank for turn in stopped) else self._turns.parents
        causes = [cause for turn, cause in self._failures if turn.process.pid not in excused]
        is_excused = bool(self._failures) and not causes
        if (code and not is_excused) or (code is None and causes) or self._hid_a_failure:
            self._options.failed.set()
            if not messages.errors:  # Otherwise a graph that failed is the cause.
                messages.failures.append(self._failure(describe_exit(code or 0, causes)))
            return
        if ranks := self._turns.ranks_that_launched_nothing:
            messages.warnings.append(
                f"rank {some_of(list(map(str, ranks)))} of {self._script} launched no kernel, though others did. Ranks "
                "run in turn, so one that resumes by itself may have found the last checkpoint of another. If so, "
                f"have the script save none when {CAPTURE_VARIABLE} is set."
            )
        if not messages.errors:
            self._require_launches()

    def _failure(self, cause: str) -> str:
        if self._is_unseen and not self._failures:
            return f"{self._script} {cause}.{_UNSEEN}"
        if _OUT_OF_MEMORY.search(cause) and self._options.tensors != "meta":
            return f"{self._script} {cause}. If it ran out of memory, use --tensors meta, which allocates next to none."
        if _COUNTS_GPUS.search(cause):
            return (
                f"{self._script} {cause}. It sees one GPU, unless its launcher or its own command line gives it more, "
                "as in -c 'CUDA_VISIBLE_DEVICES=0,1 python train.py'."
            )
        return (
            f"{self._script} {cause}. With no GPU, kernels do not run and their outputs are made up. If that line "
            f"works on a GPU, have the script skip it when {CAPTURE_VARIABLE} is set, or {RECORDING_ROUTE}."
        )

    @property
    def _is_unseen(self) -> bool:
        return self._script.is_command and not self._was_attached

    def _require_launches(self) -> None:
        try:
            self._script.require({plan.problem.kernel for plan in self._findings.plans})
        except KtoolError as error:
            self._options.failed.set()
            self.messages().failures.append(f"{error}{_UNSEEN if self._is_unseen else ''}")
