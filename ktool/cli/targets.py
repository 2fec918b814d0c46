"""`ktool targets`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ktool.cli import options, output
from ktool.compat.versions import supported_architectures, triton_version
from ktool.devices import MODELS
from ktool.errors import InputError
from ktool.targets import parse_target


def targets(
    save: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write this machine's GPU as a profile, for -t elsewhere.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List what the installed Triton can build for.

    \b
    ktool targets
    ktool targets --save gpu.json
    """
    if save:
        _save_profile(save)
        return
    listed: list[dict[str, Any]] = [
        {
            "target": target.name,
            "backend": target.backend,
            "warp_size": target.warp_size,
            "shared_memory": target.shared_memory,
            "devices": [alias for alias, model in MODELS.items() if model.arch == target.name],
        }
        for target in map(parse_target, supported_architectures())
    ]
    version = ".".join(map(str, triton_version()))
    if as_json:
        output.document({"triton": version, "targets": listed})
        return
    rows = (
        (t["target"], t["backend"], t["warp_size"], _kib(t["shared_memory"]), " ".join(t["devices"])) for t in listed
    )
    output.table(("target", "backend", "warp", "shared memory", "devices"), rows, numeric=("warp", "shared memory"))
    output.say(f"Triton {version} builds for {len(listed)} targets")


def _kib(size: int | None) -> str:
    return "unknown" if size is None else f"{size // 1024} KiB"


def _save_profile(path: Path) -> None:
    from ktool.build.native import native_target
    from ktool.inputs.targets import profile_of

    if path.suffix != ".json":
        raise InputError(f"--save {path}: a profile's name must end in .json, which is how -t knows it.")
    target = native_target()
    path.write_text(json.dumps(profile_of(target), indent=2) + "\n")
    output.say(f"Wrote the profile of {target.device}. Build for it with -t {path}")
