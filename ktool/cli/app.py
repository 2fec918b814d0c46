"""The commands put together, and the one place where errors become exit codes."""

import pkgutil
import signal
import sys
from typing import Annotated

import typer

from ktool import __version__
from ktool.cli.parser import App
from ktool.cli.render import output, streams
from ktool.errors import EXIT_FAILED, KtoolError, UnreadableError

_HELP = """Compile Triton kernels ahead of time, tune them once, and serve both from a cache.

    Examples:
        ktool compile train.py -t h100
        ktool autotune train.py
        ktool run --strict -- python train.py
    """
_COMMANDS = {
    "compile": "compile:compile_kernels",
    "autotune": "autotune:autotune",
    "run": "serve:run",
    "env": "serve:env",
    "repro": "repro:repro",
    "targets": "targets:targets",
    "doctor": "doctor:doctor",
}
_CACHE_HELP = """Look into the store, check it, make it smaller and ship it.

    Examples:
        ktool cache ls
        ktool cache export kernels.tar.zst
    """
_CACHE_COMMANDS = {
    "ls": "listing:ls",
    "show": "listing:show",
    "report": "report:report",
    "dir": "listing:dir_",
    "verify": "upkeep:verify",
    "sign": "upkeep:sign",
    "prune": "upkeep:prune",
    "export": "shipping:export",
    "import": "shipping:import_",
    "install": "install:install",
    "table": "table:table",
    "push": "shipping:push",
    "pull": "shipping:pull",
}


def make_app(command: str | None = None) -> App:
    """With the name of a command, only that one is loaded, since a served program waits for `ktool run`."""
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
    app = App("ktool", _HELP, pretty_exceptions_enable=False, context_settings=settings)
    app.callback()(_options)
    if command in _COMMANDS:
        _add(app, {command: _COMMANDS[command]})
    else:
        _add(app, _COMMANDS)
        app.add_typer(_add(App("cache", _CACHE_HELP), _CACHE_COMMANDS))
    return app


def _add(app: App, commands: dict[str, str]) -> App:
    for name, place in commands.items():
        # What follows the program's name is the program's.
        app.add(name, pkgutil.resolve_name(f"ktool.cli.commands.{place}"), allow_interspersed_args=name != "run")
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ktool {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def run(app: App) -> None:
    # As an exception, so that workers and scratch files go on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    streams.prepare()
    try:
        try:
            arguments, script_args = _split(sys.argv[1:])
            app(arguments, prog_name="ktool", obj=script_args)
        finally:
            sys.stdout.flush()
    except UnreadableError as error:
        output.error(f"cannot read the store: {error}. Mend that, and run this again.")
        sys.exit(error.exit_code)
    except KtoolError as error:
        output.error(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        output.error(f"{cause}. Mend that, and run this again.")
        sys.exit(EXIT_FAILED)


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The parser drops `--`, and with it the line between the inputs and a script's own arguments."""
    command = next((word for word in arguments if not word.startswith("-")), None)
    if command in ("compile", "autotune") and "--" in arguments:
        return arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
    return arguments, []
