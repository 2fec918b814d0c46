"""Write the files that are made from the command's parser. `make completions` runs this."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from ktool.cli.app import make_app

ROOT = Path(__file__).parents[1]

_SCRIPTS = {"bash": "ktool.bash", "zsh": "_ktool", "fish": "ktool.fish"}
# Typer's script is made to be sourced. From $fpath, it would only define its function on the first Tab.
_ZSH_AUTOLOAD = """
if [[ $funcstack[1] == _ktool ]]; then
  _ktool_completion "$@"
fi
"""
_SHARED = {"--quiet", "--verbose"}
_INTRODUCTION = """# Commands

<!-- `make completions` writes this page from the parser. -->
"""


def generated() -> dict[Path, str]:
    scripts = {ROOT / "completions" / name: _script(shell) for shell, name in _SCRIPTS.items()}
    return scripts | {ROOT / "docs" / "commands.md": _reference()}


def commands(command: Any = None, name: str = "ktool") -> Iterator[tuple[str, Any]]:
    yield name, (command := command or typer.main.get_command(make_app()))
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{name} {word}")


def _script(shell: str) -> str:
    variables = os.environ | {"_KTOOL_COMPLETE": f"source_{shell}"}
    script = subprocess.check_output([sys.executable, "-m", "ktool"], env=variables, text=True)
    return script.strip() + "\n" + _ZSH_AUTOLOAD * (shell == "zsh")


def _reference() -> str:
    return "\n".join([_INTRODUCTION, *(_section(name, command) for name, command in commands())])


def _section(name: str, command: Any) -> str:
    lines = [f"## {name}", "", command.help, "", "```sh", *command.examples, "```", ""]
    if below := getattr(command, "commands", {}):
        links = ((f"[`{word}`](#{name.replace(' ', '-')}-{word})", c.summary) for word, c in below.items())
        lines += _table("Command", list(links))
    own = [p for p in command.params if name == "ktool" or not _SHARED & set(p.opts)]
    lines += _table("Option", [(f"`{_spelling(parameter)}`", _meaning(parameter)) for parameter in own])
    if name == "ktool":
        lines += ["Every command takes `-q`, `-v` and `-h`.", ""]
    return "\n".join(lines)


def _table(heading: str, rows: list[tuple[str, str]]) -> list[str]:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return [f"| {heading} | Meaning |", "|---|---|", *lines, ""] if rows else []


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar)
    flags = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
    value = parameter.metavar or "|".join(getattr(parameter.type, "choices", ()))
    return flags if parameter.is_flag else f"{flags} {value}"


def _meaning(parameter: Any) -> str:
    default = f" Default: {parameter.default}." if parameter.default else ""
    repeats = " May be repeated." if parameter.multiple and "Repeat" not in parameter.help else ""
    variable = f" Variable: `{parameter.envvar}`." if parameter.envvar else ""
    return f"{parameter.help}{default}{repeats}{variable}".replace("$", "\\$").replace("*", "\\*")


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
