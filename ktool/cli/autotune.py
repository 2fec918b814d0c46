"""`ktool autotune`."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ktool.cli import executors, options, output
from ktool.cli.versions import require_working_versions
from ktool.errors import EXIT_FAILED, InputError, reading
from ktool.store.opening import open_store
from ktool.targets import Target
from ktool.units import count, format_duration
from ktool.variants import format_key, format_values

if TYPE_CHECKING:
    from ktool.inputs.gather import Work
    from ktool.lock.places import Member
    from ktool.tune.results import TuneReport
    from ktool.tune.search import Finding

_ADVICE = "Give a `reference`, set `rtol` or `atol`, or list scratch outputs under `ignore`."


def autotune(
    context: typer.Context,
    inputs: options.Inputs = None,
    module: options.Module = None,
    expect: options.Expect = None,
    size: options.Sizes = None,
    arg: options.Arguments = None,
    config: options.Configs = None,
    where: options.Where = None,
    grid: options.Grid = None,
    inputs_function: options.InputsFunction = None,
    reference: Annotated[
        str | None, typer.Option(metavar="FILE:NAME", help="A function that returns the right outputs.")
    ] = None,
    rtol: Annotated[float | None, typer.Option(help="Relative tolerance. Default: by dtype.")] = None,
    atol: Annotated[float | None, typer.Option(help="Absolute tolerance. Default: rtol of a typical output.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="NAME", help="An output to leave unchecked.")] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="LIMIT", help="Try the most promising configs: for 60s, 10% of them, or 60s,10%."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Search again where the store has a winner.")] = False,
    interpret: Annotated[
        bool, typer.Option("--interpret", help="Check the outputs in Triton's interpreter; store nothing.")
    ] = False,
    graphs: options.Graphs = False,
    lock: options.LockFile = None,
    no_lock: Annotated[
        bool, typer.Option("--no-lock", envvar="KTOOL_NO_LOCK", help="Read and write no lock file.")
    ] = False,
    target: Annotated[
        str | None, typer.Option("--target", "-t", metavar="GPU", help="Where there are several models, like h100.")
    ] = None,
    jobs: options.Jobs = None,
    executor: executors.Executor = executors.Name.local,
    trial_timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="When a launch counts as hung. Default: 20s; interpreted, 5m.")
    ] = None,
    compile_timeout: options.CompileTimeout = "10m",
    cache_dir: options.CacheDir = None,
    layer: options.Layers = None,
    as_json: options.Json = False,
) -> None:
    """Find and store the fastest right config of each kernel, on this machine's GPU.

    \b
    ktool autotune train.py -- --steps 1
    ktool autotune ktool.toml --budget 5m
    ktool autotune kernels.py:add --size n=4096 --arg 'x=fp32[n]' --config BLOCK=256,1024 --grid 'cdiv(n, BLOCK)'
    """
    from ktool.inputs.gather import gather
    from ktool.inputs.targets import resolve_targets
    from ktool.lock import updating
    from ktool.tune.budget import UNLIMITED, Budget
    from ktool.tune.job import TuneOptions, tune

    started = time.monotonic()
    flags = {"sizes": size, "args": arg, "configs": config, "where": where, "grid": grid, "inputs": inputs_function}
    flags |= {"reference": reference, "expect": expect, "ignore": ignore}
    work = gather(inputs or [], flags | {"rtol": rtol, "atol": atol}, module, context.obj)
    if work.recordings:
        path = work.recordings[0].path
        raise InputError(f"{path}: a recording has no tensor contents to tune on. Give the script instead.")
    for trace in work.traces:
        if trace.obstacle or interpret:
            raise InputError(f"{trace}: {trace.obstacle or '--interpret checks declared kernels, and not traces.'}")
    if interpret and work.scripts:
        raise InputError(
            f"--interpret checks declared kernels. For {work.scripts[0]}, set TRITON_INTERPRET=1 and run it."
        )
    with reading("--budget"):
        limit = Budget.from_now(budget) if budget else UNLIMITED
    compile_limit = options.duration("--compile-timeout", compile_timeout)
    trial_limit = options.duration("--trial-timeout", trial_timeout or ("5m" if interpret else "20s"))
    wanted, *others = resolve_targets([target]) if target else [None]
    if others or (wanted and not work.kernels):
        raise InputError("-t names one GPU model, for declared kernels. CUDA_VISIBLE_DEVICES chooses a script's GPU.")
    if interpret:
        _interpret(work, wanted, trial_limit, as_json)
        return
    require_working_versions()
    store = open_store(cache_dir, layer, work.manifests)
    members = [] if no_lock and not lock else _lock_members(work, lock)
    updating.seed(store, members)
    with (
        output.progress() as progress,
        executors.running_on(executor, jobs, compile_limit, progress, work.kernels, store.root) as (build, nodes),
    ):
        settings = TuneOptions(build, trial_limit, limit, force, graphs, wanted)
        if nodes and work.kernels:
            from ktool.cluster.gpus import RayGpus

            settings = replace(settings, cluster=RayGpus(nodes, work.kernels, wanted, store, trial_limit))
        report = tune(work.kernels, [*work.scripts, *work.traces], store, settings, progress)
    for path in dict.fromkeys(member.path for member in members):
        if not os.access(path.parent, os.W_OK):
            output.warning(f"{path} cannot be written, so only the store has the winners. --lock names another file.")
        elif updating.update(path, members, report):
            output.say(f"Wrote {path}")
    _show(report, as_json, time.monotonic() - started)
    if any(finding.error for finding in report.findings):
        raise typer.Exit(EXIT_FAILED)


def _lock_members(work: "Work", chosen: Path | None) -> "list[Member]":
    from ktool.lock.places import members

    if chosen and (chosen.is_dir() or not chosen.parent.is_dir() or not os.access(chosen.parent, os.W_OK)):
        raise InputError(f"--lock {chosen}: this cannot be written. Name a file in a folder that exists.")
    return members(work, chosen)


def _show(report: "TuneReport", as_json: bool, seconds: float) -> None:
    winners = [_winner_json(finding) for finding in report.findings if finding.winner]
    failures = [_failure_json(finding) for finding in report.findings if finding.error]
    if as_json:
        counts = {"compiled": report.compiled, "trials": report.trials}
        output.document({"winners": winners, "failures": failures, **counts, "notes": report.notes})
    else:
        headings = ("kernel", "tuning key", "winner", "time", "spread", "checked", "rejected", "status")
        output.table(headings, map(_winner_row, winners), numeric=("time", "spread", "rejected"))
    for finding in report.findings:
        for rejection in () if finding.reused else finding.rejected:
            if rejection["stage"] == "trial":
                output.warning(f"{finding.title} [{format_values(rejection['config'])}]: {rejection['reason']}")
    for message in report.notes:
        output.note(message)
    for finding in report.findings:
        if finding.error:
            output.error(f"{finding.title} has no winner: {finding.error}. {_ADVICE * bool(finding.dispute)}".strip())
        elif finding.dispute:
            output.warning(f"{finding.title} is unchecked, and the fastest config is used: {finding.dispute}.")
    reused = sum(finding.reused for finding in report.findings)
    output.say(
        f"{count(len(winners), 'winner')} in {format_duration(seconds)}: {len(winners) - reused} tuned, "
        f"{reused} cached, {report.compiled} compiled, {count(report.trials, 'trial')}"
    )


def _winner_json(finding: "Finding") -> dict[str, Any]:
    winner = finding.winner
    assert winner is not None
    return {
        "kernel": winner.kernel,
        "device": winner.device,
        "target": winner.target,
        "key": winner.key,
        "tuning_key": winner.problem.tuning_key,
        "config": winner.config,
        "checked": winner.checked,
        "time_us": winner.time_us,
        "spread_us": winner.spread_us,
        "rejected": winner.rejected,
        "dispute": finding.dispute,
        "status": "cached" if finding.reused else "tuned" if winner.search else "partial",
    }


def _failure_json(finding: "Finding") -> dict[str, Any]:
    problem = finding.problem
    return {
        "kernel": problem.kernel,
        "tuning_key": problem.tuning_key,
        "reason": finding.error,
        "rejected": finding.rejected,
    }


def _winner_row(winner: dict[str, Any]) -> tuple[object, ...]:
    times = (format_duration(winner[name] / 1e6) for name in ("time_us", "spread_us"))
    described = format_key(winner["tuning_key"]), format_values(winner["config"])
    return winner["kernel"], *described, *times, winner["checked"], len(winner["rejected"]), winner["status"]


def _interpret(work: "Work", wanted: Target | None, timeout: float, as_json: bool) -> None:
    from ktool.inputs.targets import resolve_targets
    from ktool.tune.interpret import interpret

    named = [target for group in work.groups for target in group.targets if target.lower() != "native"]
    with output.progress() as progress:
        results = interpret(work.kernels, wanted or resolve_targets(named or ["sm_90"])[0], timeout, progress)
    checks = []
    for plan, tally in results:
        configs = {candidate.name: candidate.config for candidate in plan.candidates}
        checks.append(
            {
                "kernel": plan.problem.kernel,
                "tuning_key": plan.problem.tuning_key,
                "checked": tally.checked,
                "right": [configs[name] for name in tally.right],
                "rejected": [{"config": configs[name], "reason": reason} for name, reason in tally.wrong.items()],
                "reason": None if tally.right else tally.dispute or "every config was rejected",
            }
        )
    if as_json:
        output.document({"winners": [], "checks": checks})
    else:
        rows = ((plan.problem.kernel, plan.label, len(t.right), len(t.wrong), t.checked) for plan, t in results)
        output.table(("kernel", "sizes", "right", "rejected", "checked"), rows, numeric=("right", "rejected"))
    for (plan, tally), check in zip(results, checks, strict=True):
        for name, reason in tally.wrong.items():
            output.warning(f"{plan.title} [{name}]: {reason}")
        if not tally.right:
            output.error(f"{plan.title}: {check['reason']}. {_ADVICE * bool(tally.dispute)}".strip())
    output.say(f"{count(len(results), 'launch', 'launches')} interpreted; nothing was timed or stored")
    if not all(tally.right for _, tally in results):
        raise typer.Exit(EXIT_FAILED)
