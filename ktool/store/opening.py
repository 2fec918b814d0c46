"""The store that the flags, the environment and the manifest name."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ktool.errors import InputError
from ktool.settings import LAYERS_VARIABLE, STORE_VARIABLE, expanded, store_folder
from ktool.store.layer import Layer
from ktool.store.store import Store

Place = str | os.PathLike[str]


class Folders(NamedTuple):
    root: Path
    behind: tuple[Path, ...]

    def variables(self) -> dict[str, str]:
        """What makes another process open the same store."""
        layers = {LAYERS_VARIABLE: os.pathsep.join(map(str, self.behind))}
        return {STORE_VARIABLE: str(self.root)} | (layers if self.behind or LAYERS_VARIABLE in os.environ else {})


def find_store(
    chosen: Place | None = None, layers: Iterable[Place] | None = (), manifests: Iterable[Path] = ()
) -> Folders:
    """`layers` take the place of those in the environment. Nothing is opened."""
    named = [layers] if isinstance(layers, str | os.PathLike) else list(layers or ())
    behind = named or filter(None, os.environ.get(LAYERS_VARIABLE, "").split(os.pathsep))
    return Folders(store_folder(chosen, manifests), tuple(expanded(folder).absolute() for folder in behind))


def require_layers(layers: Iterable[Path] | None) -> None:
    """For those given as flags. One in the environment may be missing, as a mount can be."""
    for folder in layers or ():
        if os.pathsep in str(folder.absolute()):
            raise InputError(f"--layer {folder}: a layer's path cannot have '{os.pathsep}' in it. Repeat the flag.")
        if not Layer(expanded(folder)).is_store:
            raise InputError(f"--layer {folder}: this is not a store. Name a folder that ktool has filled.")


def open_store(chosen: Place | None = None, layers: list[Path] | None = None, manifests: Iterable[Path] = ()) -> Store:
    require_layers(layers)
    return Store(*find_store(chosen, layers, manifests))
