"""What the environment asks of a served process."""

import os

from ktool.settings import GRAPHS_VARIABLE, RETUNE_VARIABLE, store_folder
from ktool.store.store import Store


def current_store() -> Store:
    return Store(store_folder())


def retunes() -> bool:
    """Whether the process is part of a run of `autotune`."""
    return RETUNE_VARIABLE in os.environ


def retunes_all() -> bool:
    return os.environ.get(RETUNE_VARIABLE) == "all"


def serves_graphs() -> bool:
    return os.environ.get(GRAPHS_VARIABLE) == "1"
