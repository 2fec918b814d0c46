"""`ktool compile`: plan for each target, and build what the store lacks."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from ktool.build.plans import Candidate, Plan
from ktool.build.pool import CACHED, BuildOptions, Built, CompilePool
from ktool.compat.versions import hip_keys_depend_on_install_path
from ktool.errors import KtoolError
from ktool.launches import Declared
from ktool.progress import Progress
from ktool.store.records import FAILED
from ktool.store.store import Store
from ktool.targets import Target
from ktool.variants import CONSUMERS, INDUCTOR, JIT
from ktool.workers import NO_GPU, Crew, Worker, WorkerLostError

_ACTIVITY = "Planning"


@dataclass(frozen=True)
class Assignment:
    """What to build for one target."""

    target: Target
    declarations: Sequence[Declared]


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
    def from_store(self) -> bool:
        return self.built is not None and self.built.origin == CACHED


@dataclass
class BuildReport:
    outcomes: list[Outcome] = field(default_factory=list)  # one for each distinct variant
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # launches that have no usable variant


Submitted = list[tuple[Plan, list["Future[Built] | None"]]]


def build(
    assignments: Sequence[Assignment],
    consumers: Sequence[str],
    store: Store,
    options: BuildOptions,
    progress: Progress,
) -> BuildReport:
    """Build for `consumers`. With none given it is both, and a failure under torch.compile alone is just a note."""
    report = BuildReport()
    planners = ThreadPoolExecutor(options.jobs)
    with Crew() as crew, CompilePool(store, crew, options, progress) as pool:

        def plan_target(assignment: Assignment) -> Submitted:
            submitted: Submitted = []
            planner = start_planner(crew, assignment.target, assignment.declarations)
            for consumer in consumers or CONSUMERS:
                submitted += [submit(pool, plan) for plan in plans_from(planner, consumer)]
                progress.advance(_ACTIVITY)
            report.warnings += [w for w in _hip_warnings(assignment.target, planner) if w not in report.warnings]
            planner.kill()
            return submitted

        progress.expect(_ACTIVITY, len(assignments) * len(consumers or CONSUMERS))
        for submitted in planners.map(plan_target, assignments):
            collect(report, submitted, inductor_is_optional=not consumers)
    return report


def start_planner(crew: Crew, target: Target, declarations: Sequence[Declared]) -> Worker:
    return crew.start("ktool.build.planner:DeclaredPlanner", target, declarations, environment=NO_GPU)


def plans_from(planner: Worker, consumer: str) -> list[Plan]:
    try:
        plans: list[Plan] = planner.call("plan", consumer)
    except WorkerLostError as lost:
        raise KtoolError(f"the process that loads the kernels {lost}. Check that their modules import.") from None
    return plans


def submit(pool: CompilePool, plan: Plan) -> tuple[Plan, list["Future[Built] | None"]]:
    return plan, [pool.submit(candidate.order) if candidate.order else None for candidate in plan.candidates]


def collect(report: BuildReport, submitted: Submitted, *, inductor_is_optional: bool) -> None:
    """Wait for one target's variants, and add them to `report`."""
    seen = set(map(_identity, report.outcomes))
    broken = set()
    for plan, futures in submitted:
        outcomes = [Outcome(plan, c, f.result() if f else None) for c, f in zip(plan.candidates, futures, strict=True)]
        if plan.note:
            report.notes.append(f"{plan.title}: {plan.note}.")
        if all(outcome.reason for outcome in outcomes):
            if plan.consumer == INDUCTOR and inductor_is_optional:
                if plan.title not in broken:
                    note = f"{plan.problem.kernel} is built for the JIT only. Under torch.compile: {outcomes[0].reason}"
                    report.notes.append(note)
                continue
            broken.add(plan.title)
            under = "" if plan.consumer == JIT else " under torch.compile"
            report.errors.append(
                f"{plan.title} has no usable variant for {plan.target.name}{under}: {outcomes[0].reason}"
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


def _hip_warnings(target: Target, planner: Worker) -> Iterator[str]:
    if target.backend != "hip":
        return
    if not planner.call("is_rocm_torch"):
        yield (
            "this is not a ROCm build of torch, so an AMD machine will probably have another Triton build and "
            "miss these binaries. Build in the image that you deploy."
        )
    elif hip_keys_depend_on_install_path():
        yield "before Triton 3.9, HIP keys depend on where Triton is installed. Deploy it at the same path."
