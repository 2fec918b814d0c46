"""What the environment asks of a served process."""

import os

from ktool.errors import UntrustedError
from ktool.serve import events
from ktool.settings import ATTACH_VARIABLE, RETUNE_VARIABLE, TRUST_VARIABLE
from ktool.store.layer import name_of
from ktool.store.opening import find_trust, open_store
from ktool.store.records import Record
from ktool.store.store import Store


def retunes() -> bool:
    """Whether the process is part of a run of `autotune`."""
    return RETUNE_VARIABLE in os.environ


def has_trust() -> bool:
    """Trust does not apply under `compile` and `autotune`, which go on with what they have just made."""
    return bool(os.environ.get(TRUST_VARIABLE)) and not (ATTACH_VARIABLE in os.environ or retunes())


def served_store() -> Store:
    """Raises InputError if a trusted key cannot be used, so that nothing is served then."""
    if trust := find_trust() if has_trust() else None:
        trust.on_refusal = _warn_of
    return open_store(trust=trust)


def _warn_of(refusal: UntrustedError) -> None:
    """A lookup that lists entries passes over the refused ones, so its miss could not tell why."""
    events.warn(f"--trust refused an entry among the store's {refusal.name.partition('/')[0]}: {refusal.reason}")


def use(store: Store, choice: Record) -> None:
    """Note that the program goes by a winner or a timing: for `prune`, and for the lock file."""
    store.touch(choice)
    if retunes():
        events.note(events.USED, name=name_of(choice))


def retunes_all() -> bool:
    return os.environ.get(RETUNE_VARIABLE) == "all"
