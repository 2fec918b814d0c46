"""`ktool compile`."""

import enum
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ktool.cli import options, output
from ktool.compat.versions import untested_version
from ktool.errors import EXIT_FAILED, reading
from ktool.settings import store_folder
from ktool.store.store import Store
from ktool.units import count, format_duration
from ktool.variants import format_values

if TYPE_CHECKING:
    from ktool.build.job import BuildReport, Outcome
    from ktool.inputs.gather import Work
    from ktool.targets import Target

_STATUSES = ("compiled", "cached", "planned", "unusable", "failed")
_REASONS_SHOWN = 8


class Consumer(enum.StrEnum):
    jit = "jit"
    inductor = "inductor"


def compile_kernels(
    inputs: options.Inputs = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target", "-t", metavar="TARGET", help="Like sm_90, gfx942, h100 or native. Repeat or use commas."
        ),
    ] = None,
    consumer: Annotated[list[Consumer] | None, typer.Option(help="Who will load the binaries. Default: both.")] = None,
    size: options.Sizes = None,
    arg: options.Arguments = None,
    config: options.Configs = None,
    where: options.Where = None,
    grid: options.Grid = None,
    inputs_function: options.InputsFunction = None,
    signature: Annotated[
        str | None, typer.Option(metavar="TYPES", help="In place of --arg, like '*fp32:16, i32, 1024'.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the variants and their keys; build nothing.")
    ] = False,
    emit: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write binaries, assembly and metadata here.")
    ] = None,
    jobs: options.Jobs = None,
    compile_timeout: options.CompileTimeout = "10m",
    cache_dir: options.CacheDir = None,
    as_json: options.Json = False,
) -> None:
    """Build binaries for explicit targets. No GPU is needed.

    \b
    ktool compile ktool.toml -t sm_90,gfx942
    ktool compile kernels.py:add -t h100 --size n=1024,4096 --arg 'x=fp32[n]' --config BLOCK=256,1024
    """
    from ktool.build.emit import check_emit_folder
    from ktool.build.emit import emit as emit_files
    from ktool.build.job import Assignment, build
    from ktool.build.pool import BuildOptions
    from ktool.inputs.gather import gather
    from ktool.workers import usable_cores

    started = time.monotonic()
    flags = {"sizes": size, "args": arg, "configs": config, "where": where, "grid": grid}
    work = gather(inputs or [], flags | {"inputs": inputs_function, "signature": signature})
    assignments = [Assignment(t, kernels) for t, kernels in _kernels_by_target(work, target or []).items()]
    store = Store(store_folder(cache_dir, [manifest.path for manifest in work.manifests]))
    settings = BuildOptions(jobs or usable_cores(), options.duration("--compile-timeout", compile_timeout), dry_run)
    if emit:
        check_emit_folder(emit)
    if problem := untested_version():
        output.warning(problem)
    with output.progress() as progress:
        report = build(assignments, sorted({c.value for c in consumer or ()}, reverse=True), store, settings, progress)
    if emit and not dry_run:
        emit_files(store, (outcome.built.binary for outcome in report.outcomes if outcome.built), emit)
    if as_json:
        messages = {"notes": report.notes, "warnings": report.warnings, "errors": report.errors}
        output.document({"variants": list(map(_as_json, report.outcomes)), **messages})
    else:
        _show_table(report, dry_run)
    _show_messages(report, time.monotonic() - started)
    if report.errors:
        raise typer.Exit(EXIT_FAILED)


def _kernels_by_target(work: "Work", given: list[str]) -> "dict[Target, list[Any]]":
    """-t applies to every input. Without it, each manifest has its own targets."""
    from ktool.inputs.targets import resolve_targets

    if given:
        return dict.fromkeys(resolve_targets(given), work.kernels)
    kernels: dict[Target, list[Any]] = defaultdict(list)
    for manifest in work.manifests:
        with reading(f"{manifest.path}: targets"):
            for target in resolve_targets(manifest.targets):
                kernels[target] += manifest.kernels
    for target in (list(kernels) or resolve_targets([])) if work.by_flags else ():
        kernels[target] += work.by_flags
    return kernels


def _as_json(outcome: "Outcome") -> dict[str, Any]:
    plan, binary = outcome.plan, outcome.built and outcome.built.binary
    return {
        "kernel": plan.problem.kernel,
        "target": plan.target.name,
        "consumer": plan.consumer,
        "config": outcome.candidate.config,
        "key": binary.key if binary else None,
        "status": outcome.status,
        "reason": outcome.reason,
        "digest": binary.digest if binary else None,
        "signature": binary.variant.signature if binary else None,
        "resources": binary.resources if binary else {},
        "from_store": outcome.from_store,
    }


def _show_table(report: "BuildReport", dry_run: bool) -> None:
    if dry_run:
        listed = map(_as_json, report.outcomes)
        rows = (
            (v["kernel"], v["target"], v["consumer"], format_values(v["config"]), (v["key"] or "")[:12], v["status"])
            for v in listed
        )
        output.table(("kernel", "target", "consumer", "config", "key", "status"), rows)
        return
    groups: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for outcome in report.outcomes:
        groups[outcome.plan.problem.kernel, outcome.plan.target.name, outcome.plan.consumer][outcome.status] += 1
    shown = [status for status in _STATUSES if any(counts[status] for counts in groups.values())]
    totals = [(*group, *(counts[status] for status in shown)) for group, counts in groups.items()]
    output.table(("kernel", "target", "consumer", *shown), totals, numeric=shown)


def _show_messages(report: "BuildReport", seconds: float) -> None:
    for status in ("unusable", "failed"):
        # The two consumers nearly always fail alike, so each reason is given once.
        lines = dict.fromkeys(
            f"{status}: {o.plan.problem.kernel} [{o.candidate.name}] on {o.plan.target.name}: {o.reason}"
            for o in report.outcomes
            if o.status == status
        )
        for line in list(lines)[:_REASONS_SHOWN]:
            output.say(line)
        if len(lines) > _REASONS_SHOWN:
            output.say(f"{status}: {len(lines) - _REASONS_SHOWN} more, which --json lists")
    for message in report.notes:
        output.note(message)
    for message in report.warnings:
        output.warning(message)
    for message in report.errors:
        output.error(message)
    counts = Counter(outcome.status for outcome in report.outcomes)
    parts = ", ".join(f"{counts[status]} {status}" for status in _STATUSES if counts[status] or status == "compiled")
    output.say(f"{count(len(report.outcomes), 'variant')} in {format_duration(seconds)}: {parts}")
