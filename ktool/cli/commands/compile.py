"""`ktool compile`."""

import enum
import time
from pathlib import Path
from typing import Annotated

import typer

from ktool.cli import completing, options
from ktool.cli.render import meters
from ktool.cli.render.built import show_build
from ktool.errors import EXIT_FAILED, InputError, reading
from ktool.model.variants import CONSUMERS
from ktool.settings import wants_graphs
from ktool.store.opening import open_store


class Consumer(enum.StrEnum):
    jit = "jit"
    inductor = "inductor"


class Tensors(enum.StrEnum):
    cpu = "cpu"
    meta = "meta"


def compile_kernels(
    context: typer.Context,
    inputs: options.Inputs = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            "-t",
            metavar="TARGET",
            autocompletion=completing.targets,
            help="Like sm_90, gfx942, h100, native or a profile.json. Repeat or use commas.",
        ),
    ] = None,
    consumer: Annotated[list[Consumer] | None, typer.Option(help="Who will load the binaries. Default: both.")] = None,
    module: options.Module = None,
    command: options.Commands = None,
    expect: options.Expect = None,
    tensors: Annotated[
        Tensors, typer.Option(help="Where a script's tensors live; meta allocates nothing.")
    ] = Tensors.cpu,
    allow_writes: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Keep what a script writes here. Its other writes are undone."),
    ] = None,
    stop_when_idle: Annotated[
        str | None, typer.Option(metavar="TIME", help="End a script this long after its last new variant or graph.")
    ] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Run the other scripts and ranks after one has failed.")
    ] = False,
    graphs: options.Graphs = None,
    winners_only: Annotated[bool, typer.Option("--winners-only", help="Build just the configs that have won.")] = False,
    locked: Annotated[
        bool,
        typer.Option("--locked", help="Store the lock file's winners and build just those. Exit 3 if it is stale."),
    ] = False,
    lock: options.LockFile = None,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Build one part of the variants, like 2/8.")] = "1/1",
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...", help="Also build for these integers being 1, a multiple of 16, or neither. '*' is all."
        ),
    ] = None,
    cover: Annotated[
        bool, typer.Option("--cover", help="Also build the general binaries that --fallback needs for other traffic.")
    ] = False,
    cover_also: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=V,...]", help="Another argument that varies, or other values of a constexpr."),
    ] = None,
    cover_margin: Annotated[
        int | None,
        typer.Option(
            min=1, max=1024, metavar="FACTOR", help="How far past the constexprs seen --cover goes. Default: 16."
        ),
    ] = None,
    size: options.Sizes = None,
    arg: options.Arguments = None,
    config: options.Configs = None,
    default_config: Annotated[
        list[str] | None, typer.Option(metavar="NAME=V", help="For --emit-c: the config of a size with no winner.")
    ] = None,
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
    emit_c: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the declared kernels here, as a C library.")
    ] = None,
    c_prefix: Annotated[
        str | None, typer.Option(metavar="NAME", help="What that library's names start with. Default: kernels.")
    ] = None,
    jobs: options.Jobs = None,
    executor: options.Executor = options.ExecutorName.local,
    compile_timeout: options.CompileTimeout = "10m",
    cache_dir: options.CacheDir = None,
    layer: options.Layers = None,
    as_json: options.Json = False,
) -> None:
    """Build binaries and graphs for explicit targets. No GPU is needed.

    Examples:
        ktool compile train.py -t h100,mi300x -- --steps 1
        ktool compile -c 'torchrun --nproc-per-node 8 train.py' -t h100 --stop-when-idle 30s
        ktool compile ktool.toml -t sm_90,gfx942
        ktool compile --locked
        ktool compile --locked --emit-c build/kernels
        ktool compile launches.jsonl -t h100 --cover
        ktool compile kernels.py:add -t h100 --size n=1024,4096 --arg 'x=fp32[n]' --config BLOCK=256,1024
    """
    from ktool.build.coverage import DEFAULT_MARGIN, CoverOptions, Named
    from ktool.build.narrowing import Shard
    from ktool.inputs.gather import gather
    from ktool.workflows import compile as workflow
    from ktool.workflows.executors import Executor

    started = time.monotonic()
    flags = {"sizes": size, "args": arg, "configs": config, "where": where, "grid": grid}
    flags |= {"inputs": inputs_function, "signature": signature, "expect": expect, "default_config": default_config}
    work = gather(inputs or [], flags, module, context.obj, command or [])
    store = open_store(cache_dir, layer, work.manifests)
    timeout = options.duration("--compile-timeout", compile_timeout)
    with reading("--shard"):
        part = Shard.parse(shard)
    with reading("--cover-also"):
        covering = CoverOptions(cover_margin or DEFAULT_MARGIN, tuple(map(Named.parse, cover_also or ())))
    if lock and not locked:
        raise InputError("--lock names the file for --locked. Add that.")
    if emit_c is None and (c_prefix is not None or default_config):
        raise InputError(f"{'--default-config' if default_config else '--c-prefix'} is for --emit-c. Add that.")
    chosen = workflow.CompileOptions(
        targets=target or [],
        consumers=[name for name in CONSUMERS if name in (consumer or ())],
        tensors=tensors.value,
        allowed_writes=allow_writes or [],
        stop_when_idle=None if stop_when_idle is None else options.duration("--stop-when-idle", stop_when_idle),
        keep_going=keep_going,
        graphs=wants_graphs(graphs),
        vary=[pattern.strip() for listed in vary or () for pattern in listed.split(",")],
        cover=covering if cover or cover_also or cover_margin else None,
        winners_only=winners_only,
        locked=locked,
        lock_file=lock,
        shard=part,
        dry_run=dry_run,
        emit_folder=emit,
        c_folder=emit_c,
        c_prefix="kernels" if c_prefix is None else c_prefix,
        executor=Executor(on_ray=executor is options.ExecutorName.ray, jobs=jobs, compile_timeout=timeout),
    )
    with meters.progress() as progress:
        report = workflow.compile_kernels(work, store, chosen, progress)
    show_build(report, time.monotonic() - started, as_json=as_json, dry_run=dry_run)
    if report.interruption:
        raise report.interruption
    if report.errors or report.failures:
        raise typer.Exit(EXIT_FAILED)
