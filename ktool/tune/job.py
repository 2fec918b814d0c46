"""`ktool autotune`."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from ktool.build.job import Assignment, BuildReport, collect, plans_from, running_user_code, submit
from ktool.build.plans import Plan, Planning
from ktool.build.pool import BuildOptions, CompilePool
from ktool.capture.script import Program
from ktool.launches import Declared
from ktool.progress import Progress
from ktool.store.journal import Journal
from ktool.store.store import Store
from ktool.tune.budget import UNLIMITED, Budget
from ktool.tune.rig import Rig
from ktool.tune.script_job import ScriptTuning
from ktool.tune.search import Finding, Planned, Search, Tools, settled_winner
from ktool.variants import JIT, Config
from ktool.workers import Crew, Worker

GPU_WORKER = "ktool.tune.worker:GpuWorker"


@dataclass(frozen=True)
class TuneOptions:
    build: BuildOptions
    trial_timeout: float
    budget: Budget = UNLIMITED
    force: bool = False
    graphs: bool = False


@dataclass
class TuneReport:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    compiled: int = 0
    trials: int = 0


def tune(
    declarations: Sequence[Declared], scripts: Sequence[Program], store: Store, options: TuneOptions, progress: Progress
) -> TuneReport:
    report = TuneReport()
    with Crew() as crew, CompilePool(store, crew, options.build, progress) as pool:
        tools = Tools(store, pool, Journal(store), progress, options.force, options.graphs)
        if declarations:
            _tune_declared(declarations, crew, tools, options.trial_timeout, options.budget, report)
        for script in scripts:
            tuning = ScriptTuning(script, crew, tools, options.trial_timeout, options.budget)
            tuning.run()
            known = {finding.winner.key for finding in report.findings if finding.winner}
            report.findings += [finding for key, finding in tuning.findings.items() if key not in known]
            report.notes += tuning.notes
            report.compiled += tuning.compiled
            report.trials += tuning.trials
        report.compiled += pool.compiled
    report.trials += sum(finding.trials for finding in report.findings)
    return report


def _tune_declared(
    declarations: Sequence[Declared], crew: Crew, tools: Tools, timeout: float, budget: Budget, report: TuneReport
) -> None:
    rig = Rig(lambda: crew.start(GPU_WORKER, declarations, tools.store), timeout)
    planner = Assignment.declared(Planning(rig.worker.call("target")), declarations, ()).start(crew)
    plans = plans_from(rig.worker, JIT)
    # Inductor takes seconds over its first kernel, whichever that is, so it gets one during the search.
    first = dict(enumerate(candidate.config for plan in plans[:1] for candidate in plan.candidates[:1]))
    practice = ThreadPoolExecutor(1).submit(_inductor_plans, planner, first)
    findings = _search_all(plans, rig, tools, budget)
    rig.close()
    # Both consumers get the winners' binaries. The losers are not built for Inductor, which will never ask for them.
    winners = {position: findings[_group(plan)].winner for position, plan in enumerate(plans)}
    configs = {position: winner.config for position, winner in winners.items() if winner}
    practice.result()
    winning = [
        *(plans[position].only(config) for position, config in configs.items()),
        *_inductor_plans(planner, configs),
    ]
    built = BuildReport()
    collect(built, [submit(tools.pool, plan) for plan in winning if plan.candidates], inductor_is_optional=True)
    report.findings += findings.values()
    report.notes += built.notes + built.errors


def _inductor_plans(planner: Worker, configs: dict[int, Config]) -> list[Plan]:
    with running_user_code():
        plans: list[Plan] = planner.call("plan_for_inductor", configs)
    return plans


def _search_all(plans: list[Plan], rig: Rig, tools: Tools, budget: Budget) -> dict[str, Finding]:
    groups: defaultdict[str, list[Planned]] = defaultdict(list)
    for position, plan in enumerate(plans):
        groups[_group(plan)].append((plan, position))
    findings = {}
    for key, launches in groups.items():
        if not tools.force and (winner := settled_winner(tools.store, launches)):
            tools.store.touch(winner)
            findings[key] = Finding.reusing(winner)
        elif not budget:
            # The compilers work ahead while earlier searches have the GPU.
            tools.pool.submit(launches[0][0].orders, rank=launches[0][1])
    open_keys = [key for key in groups if key not in findings]
    for done, key in enumerate(open_keys):
        findings[key] = Search(groups[key], rig, tools, budget.for_one_of(len(open_keys) - done)).run()
    return {key: findings[key] for key in groups}


def _group(plan: Plan) -> str:
    """Launches that one winner will serve."""
    return plan.problem.key_on(plan.target.device) + plan.problem.space
