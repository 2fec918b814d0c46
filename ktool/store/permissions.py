"""Stores that several users write."""

import contextlib
import stat
from pathlib import Path


def share(path: Path, root: Path) -> None:
    """If the group may write to the store's folder, it may write to `path` too, whatever this user's umask."""
    with contextlib.suppress(OSError):  # it is another user's, who has done this
        if root.stat().st_mode & stat.S_IWGRP:
            mode = path.stat().st_mode
            path.chmod(stat.S_IMODE(mode) | (mode & stat.S_IRWXU) >> 3)


def make_folder(folder: Path, root: Path) -> None:
    if not folder.is_dir():
        if folder.parent != root:
            make_folder(folder.parent, root)
        folder.mkdir(exist_ok=True)
        share(folder, root)
