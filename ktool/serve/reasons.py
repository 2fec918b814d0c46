"""Why the store had nothing to serve."""

from ktool.store.records import Problem
from ktool.store.store import Store
from ktool.variants import Variant, format_values


def why_no_binary(store: Store, wanted: Variant) -> str:
    if any(store.binaries(wanted.kernel, wanted.key)):
        return "a constant that it reads has changed since it was built"
    return "the store has no binary for it"


def why_no_winner(store: Store, problem: Problem, device: str) -> str:
    return f"it has not been tuned for {format_values(problem.tuning_key)} on {device}"
