"""The options that select among a store's entries."""

import enum
from typing import Annotated

from typer import Option

from ktool.store.entries import Selection
from ktool.targets import parse_target


class Kind(enum.StrEnum):
    binary = "binary"
    verdict = "verdict"
    winner = "winner"
    source = "source"
    timing = "timing"
    graph = "graph"
    module = "module"


Kernels = Annotated[list[str] | None, Option("--kernel", "-k", metavar="NAME", help="Only this; * matches any.")]
Targets = Annotated[list[str] | None, Option("--target", "-t", metavar="TARGET", help="Only for this target.")]
Kinds = Annotated[list[Kind] | None, Option("--kind", help="Only entries of this kind.")]
WinnersOnly = Annotated[
    bool, Option("--winners-only", help="Leave out the binaries of a tuned kernel's configs that won nothing.")
]


def selection(kernels: list[str] | None, targets: list[str] | None, kinds: list[Kind] | None) -> Selection:
    names = [parse_target(word).name for spelling in targets or () for word in spelling.split(",")]
    return Selection(kernels or (), names, [kind.value for kind in kinds or ()])
