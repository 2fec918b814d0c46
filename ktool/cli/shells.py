"""Variables as a shell sets them."""

import enum
import shlex
from typing import Annotated

from typer import Option


class Shell(enum.StrEnum):
    sh = "sh"
    fish = "fish"


ShellOption = Annotated[Shell, Option(help="Whose syntax to use; sh suits bash and zsh too.")]


def export_line(name: str, value: str, shell: Shell) -> str:
    if shell is Shell.fish:
        escaped = value.replace("\\", "\\\\").replace("'", "\\'")
        return f"set -gx {name} '{escaped}';"
    return f"export {name}={shlex.quote(value)}"
