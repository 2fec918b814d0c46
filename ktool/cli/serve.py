"""`ktool run` and `ktool env`."""

import json
import os
import signal
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ktool.capture.recording import start_recording
from ktool.cli import options, output
from ktool.cli.shells import Shell, ShellOption, export_line
from ktool.errors import EXIT_OUT_OF_DATE, InputError
from ktool.serve.environment import serving_variables
from ktool.serve.report import EVENTS_VARIABLE, RECORD_VARIABLE, Report, read_report
from ktool.store.opening import Folders, find_store, open_store, require_layers
from ktool.units import count
from ktool.variants import format_key

_MISSES_SHOWN = 10
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    strict: Annotated[bool, typer.Option("--strict", help="Exit 3 if a kernel had to be compiled or timed.")] = False,
    report_file: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="Write the counts and the misses as JSON.")
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the launches, without data, for `ktool compile FILE`.")
    ] = None,
    lend: options.Lend = None,
    graphs: options.Graphs = False,
    cache_dir: options.CacheDir = None,
    layer: options.Layers = None,
) -> None:
    """Run a program with binaries and winners from the store, and keep what it still compiles.

    \b
    ktool run --strict -- python train.py
    """
    require_layers(layer)
    store = find_store(cache_dir, layer)  # one that cannot be opened does not stop the program
    variables = serving_variables(store, lend, graphs=graphs)
    for flag, path in (("--report", report_file), ("--record", record)):
        if path:
            _check_writable(flag, path)
    if record:
        start_recording(record)
        variables[RECORD_VARIABLE] = str(record.absolute())
    with tempfile.NamedTemporaryFile(prefix="ktool-", suffix=".events") as events:
        code = _execute(command, {**os.environ, **variables, EVENTS_VARIABLE: events.name})
        report = read_report(Path(events.name))
    if report_file:
        report_file.write_text(json.dumps(asdict(report) | {"exit_code": code}, indent=2) + "\n")
    if strict and not (report.kernels or report.graphs):
        output.warning(
            "no process asked Triton for a kernel, as far as ktool saw. Python's -I, -E and -S hide one from it."
        )
    _show(report)
    if strict and report.out_of_date:
        output.error(
            f"--strict: {store.root} is out of date. Run `ktool compile` or `ktool autotune` for the kernels above."
        )
        raise typer.Exit(EXIT_OUT_OF_DATE)
    raise typer.Exit(code)


def env(
    shell: ShellOption = Shell.sh,
    lend: options.Lend = None,
    graphs: options.Graphs = False,
    cache_dir: options.CacheDir = None,
    layer: options.Layers = None,
) -> None:
    """Print shell exports that have the effect of `ktool run`.

    \b
    eval "$(ktool env)"
    """
    store = open_store(cache_dir, layer)
    for name, value in serving_variables(Folders(store.root, store.behind), lend, graphs=graphs).items():
        print(export_line(name, value, shell))


def _check_writable(flag: str, path: Path) -> None:
    """Before the program runs, not after."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{flag} {path}: this cannot be written. Name a file in a folder that exists.")


def _execute(command: list[str], environment: dict[str, str]) -> int:
    """The command's exit status, as a shell would give it."""
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        output.error(
            f"cannot run '{command[0]}': {error.strerror}." + " Put `python` before it." * command[0].endswith(".py")
        )
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
    for number in _FORWARDED:
        signal.signal(number, lambda number, frame: child.send_signal(number))
    if _is_in_the_foreground():
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends Ctrl-C to the child too
    code = child.wait()
    return 128 - code if code < 0 else code


def _is_in_the_foreground() -> bool:
    try:
        with Path("/dev/tty").open() as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _show(report: Report) -> None:
    for message in report.warnings:
        output.warning(message)
    reasons = list(dict.fromkeys(f"miss: {miss['kernel']}: {miss['reason']}" for miss in report.misses))
    for line in reasons[:_MISSES_SHOWN]:
        output.say(line)
    if len(reasons) > _MISSES_SHOWN:
        output.say(f"miss: {len(reasons) - _MISSES_SHOWN} more, which --report lists")
    for loan in report.loans[:_MISSES_SHOWN]:
        lender = f"{format_key(loan['lender']['tuning_key'])} on {loan['lender']['device']}"
        output.say(f"loan: {loan['kernel']}: {format_key(loan['tuning_key'])} uses the winner of {lender}")
    served = f"{count(report.served, 'binary', 'binaries')} and {count(report.winners, 'winner')} served"
    served += f" with {count(report.graphs, 'graph')}" if report.graphs else ""
    output.say(f"ktool: {served}, {report.compiled} compiled, {count(report.trials, 'trial')}")
