"""Manifests: `ktool.toml`, or `[tool.ktool]` in pyproject.toml."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ktool.errors import InputError, reading
from ktool.inputs.declarations import Declaration, declare, require_known, texts
from ktool.settings import read_manifest_table


@dataclass(frozen=True)
class Manifest:
    path: Path
    targets: tuple[str, ...]
    kernels: list[Declaration]


def read_manifest(path: Path) -> Manifest:
    table = read_manifest_table(path)
    with reading(str(path)):
        require_known(table, ["targets", "cache_dir", "kernel"])
        listed = table.get("targets", [])
        with reading("targets"):
            targets = texts(
                [str(t) if type(t) in (int, float) else t for t in listed] if type(listed) is list else listed
            )
        kernels = _tables(table, "kernel")
        if not kernels:
            raise InputError("it declares nothing. Add a [[kernel]]; docs/manifests.md shows how.")
    folder = path.absolute().parent
    return Manifest(path, targets, [declare(k, f"{path}: kernel {n}", folder) for n, k in enumerate(kernels, 1)])


def _tables(table: dict[str, Any], name: str) -> list[dict[str, Any]]:
    tables = table.get(name, [])
    if not isinstance(tables, list) or not all(isinstance(item, dict) for item in tables):
        raise InputError(f"{name}: write each one under [[{name}]], with double brackets.")
    return tables
