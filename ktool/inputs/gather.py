"""Telling a command's INPUTs apart, and reading them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ktool.errors import InputError, suggest
from ktool.inputs.declarations import Declaration
from ktool.inputs.flags import declare_by_flags, flag_for
from ktool.inputs.manifest import Manifest, read_manifest
from ktool.settings import default_manifest


@dataclass
class Work:
    manifests: list[Manifest] = field(default_factory=list)
    by_flags: list[Declaration] = field(default_factory=list)

    @property
    def kernels(self) -> list[Declaration]:
        return [*(kernel for manifest in self.manifests for kernel in manifest.kernels), *self.by_flags]


def gather(inputs: Sequence[str], flags: dict[str, Any]) -> Work:
    """`flags` describe the kernels that are given as `file.py:name`, under the names of a manifest's fields."""
    flags = {name: value for name, value in flags.items() if value not in (None, [])}
    if not inputs:
        manifest = default_manifest()
        if manifest is None:
            raise InputError(
                "there is no ktool.toml here, and no [tool.ktool] in a pyproject.toml. "
                "Name a manifest, or a kernel as file.py:name."
            )
        inputs = [str(manifest)]
    work = Work()
    for item in inputs:
        path = Path(item)
        if path.is_dir():
            work.manifests.append(read_manifest(path / "ktool.toml"))
        elif path.is_file() and path.suffix != ".py":
            work.manifests.append(read_manifest(path))
        elif ":" in item:
            work.by_flags.append(declare_by_flags(item, flags))
        elif path.is_file():
            raise InputError(f"{item}: name the kernel too, as {item}:name.")
        else:
            neighbours = [other.name for other in path.parent.glob("*") if other.suffix in (".toml", ".py")]
            raise InputError(f"{item}: there is no such file. {suggest(path.name, neighbours)}")
    if flags and not work.by_flags:
        raise InputError(
            f"{flag_for(next(iter(flags)))} describes a kernel given as file.py:name, and there is none. "
            "For a manifest, put it in the [[kernel]]."
        )
    return work
