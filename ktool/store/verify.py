"""Finding and removing damage."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from ktool.errors import DamageError
from ktool.store.prune import remove, require_store
from ktool.store.store import MARKER, MARKER_TEXT, Store


@dataclass(frozen=True)
class Verified:
    checked: int
    damage: list[str]  # each names a file and what is wrong with it


def verify(store: Store, *, repair: bool = False) -> Verified:
    """Check every entry against its digests. `repair` removes the damaged ones, so the next build makes them anew."""
    require_store(store)
    paths = list(store.record_paths())
    damage = [f"{MARKER}: it is missing or changed"] if paths and store.marker() != MARKER_TEXT else []
    with store.writing(alone=True) if repair and paths else contextlib.nullcontext():
        for path in paths:
            faults = _faults(store, path)
            # A record that has gone meanwhile was pruned, and its blobs with it.
            if faults and path.exists():
                damage += faults.values()
                for damaged in {path, *faults} if repair else ():
                    remove(store, damaged)
    return Verified(len(paths), list(dict.fromkeys(damage)))


def _faults(store: Store, path: Path) -> dict[Path, str]:
    try:
        record = store.read(path)
    except DamageError as damage:
        return {path: str(damage)}
    faults = {}
    for name in record.blobs:
        try:
            store.read_blob(name)
        except DamageError as damage:
            faults[store.blob_path(name)] = f"{damage} ({record.kernel}, {record.target})"
    return faults
