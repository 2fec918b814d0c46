"""`ktool compile`: plan for each target, and build what the store lacks."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from ktool.build.plans import Ahead, Candidate, Messages, Order, Plan, Planning, Shown
from ktool.build.pool import CACHED, BuildOptions, Built, CompilePool
from ktool.errors import KtoolError
from ktool.launches import Declared
from ktool.progress import Progress
from ktool.store.records import FAILED
from ktool.store.store import Store
from ktool.units import count
from ktool.variants import CONSUMERS, INDUCTOR, JIT
from ktool.workers import NO_GPU, Crew, Worker, WorkerLostError

_ACTIVITY = "Planning"


@dataclass(frozen=True)
class Assignment:
    """One planner's work."""

    planning: Planning
    service: str  # the worker's class, which takes `planning` and then `args`
    args: tuple[Any, ...]
    consumers: tuple[str, ...]
    inductor_is_optional: bool = False  # a kernel that fails only under torch.compile gets a note, not an error

    @classmethod
    def declared(cls, planning: Planning, declarations: Sequence[Declared], consumers: Sequence[str]) -> "Assignment":
        """With no `consumers` named, it is both."""
        service = "ktool.build.planner:DeclaredPlanner"
        return cls(planning, service, (declarations,), tuple(consumers or CONSUMERS), not consumers)

    def start(self, crew: Crew) -> Worker:
        return crew.start(self.service, self.planning, *self.args, environment=NO_GPU)


@dataclass(frozen=True)
class Outcome:
    """What became of one candidate."""

    plan: Plan
    candidate: Candidate
    built: Built | None

    @property
    def status(self) -> str:
        return self.built.status if self.built else FAILED

    @property
    def reason(self) -> str | None:
        return self.built.reason if self.built else self.candidate.refusal

    @property
    def repro_hint(self) -> str:
        return f" (ktool repro {self.built.binary.key[:12]})" if self.built else ""

    @property
    def from_store(self) -> bool:
        return self.built is not None and self.built.origin == CACHED


@dataclass
class BuildReport(Messages):
    outcomes: list[Outcome] = field(default_factory=list)  # one for each distinct variant


Submitted = list[tuple[Plan, list["Future[Built] | None"]]]


def build(
    assignments: Sequence[Assignment], store: Store, options: BuildOptions, progress: Progress, winners_only: bool
) -> BuildReport:
    report = BuildReport()
    planners = ThreadPoolExecutor(options.jobs)
    with Crew() as crew, CompilePool(store, crew, options, progress) as pool:

        def carry_out(assignment: Assignment) -> tuple[Submitted, Messages]:
            submitted: Submitted = []
            planner = assignment.start(crew)
            # In these cases, what is to be built is known only when all is planned.
            ahead = () if winners_only or assignment.planning.vary else assignment.consumers
            for consumer in assignment.consumers:
                plans = plans_from(planner, consumer, pool, ahead)
                for winner in () if options.dry_run else filter(None, (plan.imported for plan in plans)):
                    if not any(store.winners_for(winner.problem, winner.device)):
                        store.put_winner(winner)
                plans = [_winners_of(plan, store) for plan in plans] if winners_only else plans
                if assignment.planning.vary and plans:
                    progress.announce(_count_of_other_sizes(plans))
                submitted += [submit(pool, plan) for plan in plans]
                progress.advance(_ACTIVITY)
            messages = planner.call("messages")
            planner.kill()
            return submitted, messages

        progress.expect(_ACTIVITY, sum(len(assignment.consumers) for assignment in assignments))
        for assignment, (submitted, messages) in zip(assignments, planners.map(carry_out, assignments), strict=True):
            collect(report, submitted, inductor_is_optional=assignment.inductor_is_optional)
            report.add(messages)
            if not (submitted or messages.errors):
                report.add(Messages(warnings=[f"{assignment.args[0]} has no kernel for that --consumer."]))
    return report


def _winners_of(plan: Plan, store: Store) -> Plan:
    """A launch that has no winner keeps all its configs, since the program will want them all."""
    problem, target = plan.problem, plan.target
    winners = [
        winner
        for winner in filter(None, [plan.imported, *store.winners(problem.kernel)])
        if (winner.key, winner.target) == (problem.key_on(winner.device), target.name)
        and (target.any_model or winner.device == target.device)
    ]
    narrowed = plan.only(*(winner.config for winner in winners))
    if narrowed.candidates or len(plan.candidates) == 1:
        return narrowed if narrowed.candidates else plan
    device = target.name if target.any_model else target.device
    return replace(
        plan,
        note=f"it has no winner{problem.label and ' for '}{problem.label} on {device}, so all its configs are built",
    )


def _count_of_other_sizes(plans: list[Plan]) -> str:
    def variants(plans: Iterable[Plan]) -> int:
        return len({order.variant.identity for plan in plans for order in plan.orders})

    total, own = variants(plans), variants(plan for plan in plans if not plan.is_extra)
    return f"{plans[0].target.name}, {plans[0].consumer}: --vary adds {count(total - own, 'variant')} to {own:,}"


def plans_from(
    planner: Worker, consumer: str, pool: CompilePool | None = None, ahead: Sequence[str] = ()
) -> list[Plan]:
    """The variants of the consumers in `ahead` are built as the planner comes upon them."""

    def answer(message: Ahead | list[Order]) -> list[Shown | None]:
        if isinstance(message, Ahead):
            if pool:
                pool.submit(order for order in message.orders if order.variant.consumer in ahead)
            return []
        # The user's hooks are waiting to see these.
        return [pool.shown(future.result()) for future in pool.submit(message)] if pool else [None] * len(message)

    with running_user_code():
        plans: list[Plan] = planner.call("plan", consumer, answer=answer)
    return plans


@contextlib.contextmanager
def running_user_code() -> Iterator[None]:
    try:
        yield
    except WorkerLostError as lost:
        raise KtoolError(f"the process that runs your code {lost}. Check that it runs without ktool.") from None


def submit(pool: CompilePool, plan: Plan) -> tuple[Plan, list["Future[Built] | None"]]:
    futures = iter(pool.submit(plan.orders))
    return plan, [next(futures) if candidate.order else None for candidate in plan.candidates]


def collect(report: BuildReport, submitted: Submitted, *, inductor_is_optional: bool) -> None:
    """Wait for one target's variants, and add them to `report`."""
    seen = set(map(_identity, report.outcomes))
    broken = set()
    for plan, futures in submitted:
        outcomes = [Outcome(plan, c, f.result() if f else None) for c, f in zip(plan.candidates, futures, strict=True)]
        if plan.note:
            report.notes.append(f"{plan.title}: {plan.note}.")
        if all(outcome.reason for outcome in outcomes) and not plan.is_extra:
            if plan.consumer == INDUCTOR and inductor_is_optional:
                if plan.title not in broken:
                    note = f"{plan.problem.kernel} is built for the JIT only. Under torch.compile: {outcomes[0].reason}"
                    report.notes.append(note)
                continue
            broken.add(plan.title)
            under = "" if plan.consumer == JIT else " under torch.compile"
            report.errors.append(
                f"{plan.title} has no usable variant for {plan.target.name}{under}: "
                f"{outcomes[0].reason}{outcomes[0].repro_hint}"
            )
        for outcome in outcomes:
            if _identity(outcome) not in seen:
                seen.add(_identity(outcome))
                report.outcomes.append(outcome)
    report.notes, report.errors = list(dict.fromkeys(report.notes)), list(dict.fromkeys(report.errors))


def _identity(outcome: Outcome) -> object:
    plan, order = outcome.plan, outcome.candidate.order
    refused = plan.problem.kernel, plan.target.name, plan.consumer, repr(outcome.candidate.config), outcome.reason
    return order.variant.identity if order else refused
