"""Lending a winner to a size, or a GPU model, that was never tuned."""

import math
import os

from ktool.errors import InputError
from ktool.store.records import UNCHECKED, Problem, Winner
from ktool.store.store import Store

LEND_VARIABLE = "KTOOL_LEND"


def checked_factor(factor: float) -> float:
    if not 1 <= factor < math.inf:
        raise InputError(
            f"lending takes a factor of 1 or more, not {factor}. With 2, a winner serves half to twice its size."
        )
    return factor


def lenders(store: Store, problem: Problem, target: str, device: str) -> list[Winner]:
    """The checked winners within the allowed distance: this GPU model's first, and then the nearest first."""
    if not os.environ.get(LEND_VARIABLE):
        return []
    factor = checked_factor(float(os.environ[LEND_VARIABLE]))
    near = [
        winner
        for winner in store.winners(problem.kernel)
        if winner.checked != UNCHECKED
        and (winner.target, winner.problem.source, winner.problem.constants)
        == (target, problem.source, problem.constants)
        and problem.distance_to(winner.problem) <= factor
    ]
    return sorted(near, key=lambda winner: (winner.device != device, problem.distance_to(winner.problem)))
