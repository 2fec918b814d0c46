"""`ktool autotune` for declared kernels: a search for each tuning key, on as many GPUs as there are."""

import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing.pool import ThreadPool

from ktool.build.job import submit
from ktool.build.plan_sources import DeclaredPlannerService, load_declared_planner, running_user_code
from ktool.build.plans import Plan, PlannerOptions
from ktool.build.pool import CompilePool
from ktool.build.results import BuildReport, collect
from ktool.model.launches import Declared
from ktool.model.variants import Config
from ktool.tune.results import SearchResult, TuneReport, Used
from ktool.tune.search.budget import Budget
from ktool.tune.search.gpus import GpuClient, GpuPool, Gpus
from ktool.tune.search.search import PlannedLaunch, Search, SearchContext, reusable_winner
from ktool.workers.calls import Service
from ktool.workers.group import NO_GPU, Worker, WorkerGroup

_ACTIVITY = "Searches"


def tune_declared(
    declarations: Sequence[Declared],
    worker_group: WorkerGroup,
    gpus: Gpus,
    context: SearchContext,
    budget: Budget,
    report: TuneReport,
) -> None:
    first, target = gpus.acquire()
    gpu_pool = GpuPool(gpus, first, context.progress)
    service = Service(load_declared_planner, PlannerOptions(target), declarations)
    planner = worker_group.start(service, environment=NO_GPU)
    plans, owners = gpu_pool.run(partial(_plans_and_owners, context, budget))
    # Inductor takes seconds over its first kernel, whichever that is, so it gets one during the search.
    of_kernels = [position for position, plan in enumerate(plans) if not plan.problem.is_function]
    sample = {position: config for position in of_kernels[:1] for config in plans[position].configs[:1]}
    warm_up = ThreadPoolExecutor(1).submit(_inductor_plans, planner, sample)
    results = _search_all(plans, gpu_pool, gpus.count, context, budget)
    winners = {n: winner for n, plan in enumerate(plans) if (winner := results[_group(plan)].winner)}
    for position, winner in winners.items():
        gpu_pool.run(partial(_complete, plans[position], position, winner.config))
    winning = [plans[position].only(winner.config) for position, winner in winners.items()]
    untried = [plan for plan in winning if results[_group(plan)].reused]
    gpu_pool.run(lambda trial_client: _build_launchers(trial_client, untried))
    gpu_pool.close()
    warm_up.result()
    # Both consumers get the winners' binaries. The losers are not built for Inductor, which will never ask for them.
    winning += _inductor_plans(planner, {n: winners[n].config for n in of_kernels if n in winners})
    built = BuildReport()
    collect(built, [submit(context.pool, plan) for plan in winning if plan.candidates], inductor_is_optional=True)
    report.results += results.values()
    report.notes += built.notes + built.errors
    report.devices[target.device] = target
    for position, winner in winners.items():
        plan = plans[position]
        report.used.append(Used(declarations[owners[position]], replace(winner, problem=plan.problem), plan))


def _plans_and_owners(context: SearchContext, budget: Budget, trial_client: GpuClient) -> tuple[list[Plan], list[int]]:
    """The compilers start on the first launch while the others are planned, which mostly have the same variants."""
    service = trial_client.worker.proxy()
    with running_user_code():
        plans = service.plan(stop=1, defers=bool(budget))
        for plan in plans:
            if not budget and (context.force or not context.store.winners_for(plan.problem, plan.target.gpu)):
                _compile_ahead(context.pool, plan, 0)
        return plans + service.plan(start=1, defers=bool(budget)), service.owners()


def _compile_ahead(pool: CompilePool, plan: Plan, position: int) -> None:
    """The compilers work while earlier searches have the GPU. No trial of a function starts without its own answer."""
    if plan.problem.is_function:
        pool.submit(plan.candidates[0].tasks, rank=-1)
    pool.submit(plan.tasks, rank=position)


def _complete(plan: Plan, position: int, config: Config, trial_client: GpuClient) -> None:
    """A winner that was reused has not been through a search, which would have worked out its tasks."""
    trial_client.select(position, lambda index: [])
    trial_client.complete(plan.candidates, [plan.configs.index(config)])


def _build_launchers(trial_client: GpuClient, plans: list[Plan]) -> None:
    """Store the launchers of reused winners, as their trials would have. A machine with no C compiler needs them."""
    with running_user_code():
        trial_client.worker.proxy().build_launchers([task.payload for plan in plans for task in plan.tasks])


def _inductor_plans(planner: Worker[DeclaredPlannerService], configs: dict[int, Config]) -> list[Plan]:
    with running_user_code():
        return planner.proxy().plan_for_inductor(configs)


def _search_all(
    plans: list[Plan], gpu_pool: GpuPool, gpus: int, context: SearchContext, budget: Budget
) -> dict[str, SearchResult]:
    groups: defaultdict[str, list[PlannedLaunch]] = defaultdict(list)
    for position, plan in enumerate(plans):
        groups[_group(plan)].append(PlannedLaunch(plan, position))
    results = {}
    for key, launches in groups.items():
        if not context.force and (winner := reusable_winner(context.store, launches)):
            context.store.touch(winner)
            results[key] = SearchResult.reusing(winner)
        elif not budget:
            _compile_ahead(context.pool, *launches[0])
    open_keys = [key for key in groups if key not in results]
    context.progress.expect(_ACTIVITY, len(open_keys))
    at_once = max(1, min(gpus, len(open_keys)))
    for _ in range(at_once - 1):
        gpu_pool.add_one()

    def search(done: int) -> tuple[str, SearchResult]:
        key, rounds = open_keys[done], math.ceil((len(open_keys) - done) / at_once)
        result = gpu_pool.run(
            lambda trial_client: Search(groups[key], trial_client, context, budget.for_one_of(rounds)).run()
        )
        context.progress.advance(_ACTIVITY)
        return key, result

    # These threads, unlike an executor's, do not hold up the exit after a failure or Ctrl-C.
    with ThreadPool(at_once) as threads:
        results |= threads.imap_unordered(search, range(len(open_keys)))
    return {key: results[key] for key in groups}


def _group(plan: Plan) -> str:
    """Launches for which this is the same get one search, and one winner."""
    return plan.problem.key_on(plan.target.device) + plan.problem.space
