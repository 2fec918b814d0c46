"""Manifests: `ktool.toml`, or `[tool.ktool]` in pyproject.toml."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ktool.capture.script import Script
from ktool.errors import InputError, reading
from ktool.inputs.declarations import Declaration, declare
from ktool.inputs.fields import require_known, texts
from ktool.inputs.scripts import declare_scripts
from ktool.settings import read_manifest_table


@dataclass(frozen=True)
class Manifest:
    targets: tuple[str, ...]
    kernels: list[Declaration]
    scripts: list[Script]


def read_manifest(path: Path) -> Manifest:
    table = read_manifest_table(path)
    with reading(str(path)):
        require_known(table, ["targets", "cache_dir", "kernel", "script"])
        listed = table.get("targets", [])
        with reading("targets"):
            targets = texts(
                [str(t) if type(t) in (int, float) else t for t in listed] if type(listed) is list else listed
            )
        kernels, scripts = _tables(table, "kernel"), _tables(table, "script")
        if not kernels and not scripts:
            raise InputError("it declares nothing. Add a [[kernel]] or a [[script]]; docs/manifests.md shows how.")
    folder = path.absolute().parent
    return Manifest(
        tuple(str(folder / target) if target.endswith(".json") else target for target in targets),
        [declare(kernel, f"{path}: kernel {n}", folder) for n, kernel in enumerate(kernels, 1)],
        [s for n, script in enumerate(scripts, 1) for s in declare_scripts(script, f"{path}: script {n}", folder)],
    )


def _tables(table: dict[str, Any], name: str) -> list[dict[str, Any]]:
    tables = table.get(name, [])
    if not isinstance(tables, list) or not all(isinstance(item, dict) for item in tables):
        raise InputError(f"{name}: write each one under [[{name}]], with double brackets.")
    return tables
