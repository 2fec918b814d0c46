"""`ktool autotune` for declared kernels."""

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from ktool.build.job import BuildReport, collect, plans_from, start_planner, submit
from ktool.build.plans import Plan
from ktool.build.pool import BuildOptions, CompilePool
from ktool.launches import Declared
from ktool.progress import Progress
from ktool.store.journal import Journal
from ktool.store.store import Store
from ktool.tune.rig import Rig
from ktool.tune.search import Finding, Planned, Search, Tools, settled_winner
from ktool.variants import INDUCTOR, JIT
from ktool.workers import Crew

GPU_WORKER = "ktool.tune.worker:GpuWorker"


@dataclass(frozen=True)
class TuneOptions:
    build: BuildOptions
    trial_timeout: float
    budget: float | None = None
    force: bool = False


@dataclass
class TuneReport:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    compiled: int = 0


def tune(declarations: Sequence[Declared], store: Store, options: TuneOptions, progress: Progress) -> TuneReport:
    report = TuneReport()
    background = ThreadPoolExecutor(1)
    with Crew() as crew, CompilePool(store, crew, options.build, progress) as pool:
        rig = Rig(lambda: crew.start(GPU_WORKER, declarations), options.trial_timeout)
        target = rig.worker.call("target")
        inductor_plans = background.submit(plans_from, start_planner(crew, target, declarations), INDUCTOR)
        plans = plans_from(rig.worker, JIT)
        report.findings = _search_all(plans, rig, Tools(store, pool, Journal(store), progress, options.force), options)
        built = BuildReport()
        winning = _only_winners([*plans, *inductor_plans.result()], report.findings)
        collect(built, [submit(pool, plan) for plan in winning], inductor_is_optional=True)
        report.notes, report.compiled = built.notes + built.errors, pool.compiled
    return report


def _search_all(plans: list[Plan], rig: Rig, tools: Tools, options: TuneOptions) -> list[Finding]:
    groups: defaultdict[str, list[Planned]] = defaultdict(list)
    for position, plan in enumerate(plans):
        groups[_group(plan)].append((plan, position))
    findings = {}
    for key, launches in groups.items():
        if not options.force and (winner := settled_winner(tools.store, launches)):
            tools.store.touch(winner)
            findings[key] = Finding(launches[0][0], winner, reused=True, rejected=winner.rejected)
        elif options.budget is None:
            submit(tools.pool, launches[0][0])  # the compilers work ahead while earlier searches have the GPU
    open_keys = [key for key in groups if key not in findings]
    end = time.monotonic() + (options.budget or 0)
    for done, key in enumerate(open_keys):
        share = (end - time.monotonic()) / (len(open_keys) - done)
        deadline = None if options.budget is None else time.monotonic() + share
        findings[key] = Search(groups[key], rig, tools, deadline).run()
    return [findings[key] for key in groups]


def _only_winners(plans: list[Plan], findings: list[Finding]) -> list[Plan]:
    configs = {_group(finding.plan): finding.winner.config for finding in findings if finding.winner}
    narrowed = (plan.only(configs.get(_group(plan))) for plan in plans)
    return [plan for plan in narrowed if plan.candidates]


def _group(plan: Plan) -> str:
    """Launches that one winner will serve."""
    return plan.problem.key_on(plan.target.device) + plan.problem.space
