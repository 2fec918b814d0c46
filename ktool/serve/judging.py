"""Deciding whether what the compiler produced can run on its target."""

import json
from collections.abc import Mapping

from ktool.compat.binaries import portable
from ktool.compat.diagnosis import place_of
from ktool.compat.objects import thread_needs, undefined_symbols
from ktool.compat.requests import Request
from ktool.store.records import FAILED, UNUSABLE, Binary, Verdict
from ktool.targets import Target
from ktool.variants import Config


def judge(
    request: Request, config: Config, files: Mapping[str, bytes], target: Target
) -> tuple[Binary, dict[str, bytes]]:
    """The record and the files to store. An unusable variant keeps its metadata, so Triton refuses it as ever."""
    if missing := undefined_symbols(files):
        reason = f"{place_of(request.kernel)}: the binary calls {', '.join(missing)}, which does not exist"
        return Binary(request.variant, config, Verdict(FAILED, reason, "RuntimeError", reason)), {}
    metadata = json.loads(files["json"])
    resources = {
        "shared_memory": metadata["shared"],
        "threads": metadata["num_warps"] * target.warp_size,
        "tensor_memory": metadata.get("tmem_size") or 0,
    }
    limits = (
        ("shared_memory", target.shared_memory, "bytes of shared memory"),
        ("threads", target.threads_per_block, "threads"),
        ("tensor_memory", target.tensor_memory, "columns of tensor memory"),
    )
    excess = [
        f"needs {resources[name]} {unit}, and {target.name} allows {limit}"
        for name, limit, unit in limits
        if limit is not None and resources[name] > limit
    ]
    verdict = Verdict(UNUSABLE, "; ".join(excess)) if excess else None
    resources |= {} if verdict else thread_needs(files)  # an unusable one's build may have been stopped
    return Binary(request.variant, config, verdict, resources), portable(files)
