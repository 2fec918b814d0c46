"""`ktool targets`."""

from typing import Any

from ktool.cli import options, output
from ktool.compat.versions import supported_architectures, triton_version
from ktool.devices import MODELS
from ktool.targets import parse_target


def targets(as_json: options.Json = False) -> None:
    """List what the installed Triton can build for.

    \b
    ktool targets
    """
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
