"""The commands put together, and the one place where errors become exit codes."""

import signal
import sys
from typing import Annotated

import typer

from ktool import __version__
from ktool.cli import autotune, cache, compile, doctor, install, output, repro, serve, shipping, targets
from ktool.errors import EXIT_FAILED, KtoolError, UnreadableError

app = typer.Typer(
    name="ktool",
    help="Compile Triton kernels ahead of time, tune them once, and serve both from a cache.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("compile")(compile.compile_kernels)
app.command("autotune")(autotune.autotune)
app.command("run", context_settings={"allow_interspersed_args": False})(serve.run)
app.command("env")(serve.env)
app.command("repro")(repro.repro)
app.command("targets")(targets.targets)
app.command("doctor")(doctor.doctor)
cache.app.command("export")(shipping.export)
cache.app.command("import")(shipping.import_)
cache.app.command("install")(install.install)
cache.app.command("push")(shipping.push)
cache.app.command("pull")(shipping.pull)
app.add_typer(cache.app, name="cache")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ktool {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def run() -> None:
    # As an exception, so that workers and scratch files go on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        arguments, script_args = _split(sys.argv[1:])
        app(arguments, prog_name="ktool", obj=script_args)
    except UnreadableError as error:
        output.error(f"cannot read the store: {error}. Mend that, and run this again.")
        sys.exit(error.exit_code)
    except KtoolError as error:
        output.error(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        output.error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(EXIT_FAILED)


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The parser drops `--`, and with it the line between the inputs and a script's own arguments."""
    if arguments[:1] in (["compile"], ["autotune"]) and "--" in arguments:
        return arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
    return arguments, []
