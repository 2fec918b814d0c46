"""Finding and removing damage."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from ktool.errors import DamageError
from ktool.store.layer import MARKER, MARKER_TEXT, Layer
from ktool.store.prune import remove, require_store
from ktool.store.store import Store


@dataclass(frozen=True)
class Verified:
    checked: int
    damage: list[str]  # each names a file and what is wrong with it


def verify(store: Store, *, repair: bool = False) -> Verified:
    """Check every entry against its digests. `repair` removes the damaged ones, so the next build makes them anew."""
    own = store.own
    require_store(own)
    names = list(own.record_names())
    damage = [f"{MARKER}: it is missing or changed"] if names and own.marker() != MARKER_TEXT else []
    with store.writing(alone=True) if repair and names else contextlib.nullcontext():
        for name in names:
            faults = _faults(own, name)
            # A record that has gone meanwhile was pruned, and its blobs with it.
            if faults and (own.root / name).exists():
                damage += faults.values()
                for damaged in {own.root / name, *faults} if repair else ():
                    remove(store, damaged)
    return Verified(len(names), list(dict.fromkeys(damage)))


def _faults(layer: Layer, name: str) -> dict[Path, str]:
    try:
        record = layer.read(name)
    except DamageError as damage:
        return {layer.root / name: str(damage)}
    faults = {}
    for blob in record.blobs:
        try:
            layer.packed_blob(blob)
        except DamageError as damage:
            faults[layer.blob_path(blob)] = f"{damage} ({record.kernel}, {record.target})"
    return faults
