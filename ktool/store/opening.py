"""The store that the flags, the environment and the manifest name."""

import os
from collections.abc import Iterable
from pathlib import Path

from ktool.errors import InputError
from ktool.settings import LAYERS_VARIABLE, STORE_VARIABLE, store_folder
from ktool.store.layer import Layer
from ktool.store.store import Store

Place = str | os.PathLike[str]


def open_store(
    chosen: Place | None = None, layers: Iterable[Place] | None = (), manifests: Iterable[Path] = ()
) -> Store:
    """`layers` take the place of those in the environment. One of the latter may be missing, as a mount can be."""
    layers = [layers] if isinstance(layers, str) else layers
    given = [Path(folder).expanduser().absolute() for folder in layers or ()]
    for folder in given:
        if os.pathsep in str(folder):
            raise InputError(f"--layer {folder}: a layer's path cannot have '{os.pathsep}' in it. Repeat the flag.")
        if not folder.is_dir() or not Layer(folder).is_store:
            raise InputError(f"--layer {folder}: this is not a store. Name a folder that ktool has filled.")
    ambient = filter(None, os.environ.get(LAYERS_VARIABLE, "").split(os.pathsep))
    return Store(store_folder(chosen, manifests), given or (Path(name).expanduser().absolute() for name in ambient))


def variables_naming(store: Store) -> dict[str, str]:
    """What makes another process open the same store."""
    layers = os.pathsep.join(map(str, store.behind))
    return {STORE_VARIABLE: str(store.root)} | (
        {LAYERS_VARIABLE: layers} if layers or LAYERS_VARIABLE in os.environ else {}
    )
