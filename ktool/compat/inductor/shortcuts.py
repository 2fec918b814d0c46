"""Work that slows torch.compile's first step down, and that a program does as well without."""

import gc
import logging
import os
from typing import Any

from ktool.compat.hooks import Call, HookGroup
from ktool.compat.imports import AUTOGRAD_CACHE, DYNAMO_COMPILER, INDUCTOR_CACHES

HOOKS = HookGroup("shorten the start of torch.compile")
_NEVER = 1 << 30


@HOOKS.hook(f"{DYNAMO_COMPILER}:_compile")
def _put_off_full_collections(compile_frame: Call) -> Any:
    """Tracing makes objects that last, so each would walk a large heap and free little. Newer torch does this too."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], _NEVER)
    try:
        return compile_frame()
    finally:
        gc.set_threshold(*thresholds)


@HOOKS.hook(f"{INDUCTOR_CACHES}:FxGraphCachePickler.debug_lines")
def _describe_key_if_logged(describe: Call) -> Any:
    """torch hashes each part of a key once more, only for its logs."""
    is_logged = any(logging.getLogger(name).isEnabledFor(logging.DEBUG) for name in (INDUCTOR_CACHES, AUTOGRAD_CACHE))
    return describe() if is_logged or os.environ.get("TORCH_TRACE") else []
