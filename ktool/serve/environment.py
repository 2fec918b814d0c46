"""The variables that make a process and its children served."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from ktool.compat.imports import restart_inductor_workers
from ktool.serve.startup import start
from ktool.settings import SERVE_VARIABLE, STORE_VARIABLE, store_folder

BOOT_FOLDER = str(Path(__file__).absolute().parent / "boot")


def serving_variables(store: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to `environment`."""
    path = environment.get("PYTHONPATH")
    others = [folder for folder in path.split(os.pathsep) if folder != BOOT_FOLDER] if path else []
    return {STORE_VARIABLE: str(store), SERVE_VARIABLE: "1", "PYTHONPATH": os.pathsep.join([BOOT_FOLDER, *others])}


def enable(cache_dir: str | os.PathLike[str] | None) -> None:
    variables = serving_variables(store_folder(cache_dir), os.environ)
    if any(os.environ.get(name) != value for name, value in variables.items()):
        os.environ.update(variables)
        restart_inductor_workers()
    # Inductor makes its workers' PYTHONPATH from sys.path.
    if BOOT_FOLDER not in sys.path:
        sys.path.insert(1, BOOT_FOLDER)
    start()
