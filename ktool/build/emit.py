"""Writing stored variants out as ordinary files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ktool.errors import InputError
from ktool.store.records import Binary
from ktool.store.store import Store
from ktool.variants import SHORT_KEY


def check_emit_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--emit {folder}: {nearest} is not a folder that can be written to. Choose another.")


def emit(store: Store, binaries: Iterable[Binary], folder: Path) -> None:
    """Write `<target>/<kernel>-<consumer>-<id>.<extension>` for each one's binary, assembly and metadata."""
    for binary in binaries:
        variant = binary.variant
        name = re.sub(r"\W", "_", variant.kernel)[:100]
        stem = f"{name}-{variant.consumer}-{variant.key[:SHORT_KEY]}-{variant.fingerprint[:4]}"
        for extension, data in store.read_files(binary).items():
            (folder / variant.target).mkdir(parents=True, exist_ok=True)
            (folder / variant.target / f"{stem}.{extension}").write_bytes(data)
