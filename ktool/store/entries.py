"""Listing and selecting what a store holds."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ktool.errors import DamageError, InputError
from ktool.store.records import Record
from ktool.store.store import Store


@dataclass(frozen=True)
class Entry:
    record: Record
    path: Path
    last_used: float
    record_size: int
    blob_sizes: dict[str, int]

    @property
    def size(self) -> int:
        return self.record_size + sum(self.blob_sizes.values())


@dataclass(frozen=True)
class Selection:
    """Which entries a command is about. An empty filter lets everything through."""

    kernels: Collection[str] = ()  # names or glob patterns
    targets: Collection[str] = ()
    kinds: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.kernels or self.targets or self.kinds)

    def matches(self, record: Record) -> bool:
        return (
            (not self.kernels or any(fnmatchcase(record.kernel, pattern) for pattern in self.kernels))
            and (not self.targets or record.target in self.targets)
            and (not self.kinds or record.kind in self.kinds)
        )


def list_entries(store: Store, key_prefix: str = "") -> Iterator[Entry]:
    """The entries whose records are intact. `verify` reports the others."""
    for path in store.record_paths():
        if path.name.startswith(key_prefix):
            with contextlib.suppress(DamageError, FileNotFoundError):
                record, status = store.read(path), path.stat()
                blob_sizes = {name: size_of(store.blob_path(name)) for name in record.blobs}
                yield Entry(record, path, status.st_mtime, status.st_size, blob_sizes)


def find_entries(store: Store, key_prefix: str) -> list[Entry]:
    """The entries under the one key that starts with `key_prefix`. A key has several if a constant has changed."""
    entries = list(list_entries(store, key_prefix.strip().lower()))
    keys = sorted({entry.record.key for entry in entries})
    if not keys:
        raise InputError(f"no key in {store.root} starts with '{key_prefix}'. `ktool cache ls` lists the keys.")
    if len(keys) > 1:
        examples = ", ".join(key[:12] for key in keys[:4])
        raise InputError(f"{len(keys)} keys start with '{key_prefix}', such as {examples}. Give more of it.")
    return entries


def size_of(path: Path) -> int:
    try:
        return path.lstat().st_size
    except OSError:
        return 0
