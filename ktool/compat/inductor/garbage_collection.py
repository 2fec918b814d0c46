"""Putting off Python's full garbage collections while Dynamo compiles, as newer releases of torch do themselves.

Tracing makes many objects that last, so each such collection walks a large heap and frees little.
"""

import gc
from typing import Any

from ktool.compat.hooks import Call, HookGroup
from ktool.compat.imports import DYNAMO_COMPILER

HOOKS = HookGroup("put off garbage collection while Dynamo traces")
_NEVER = 1 << 30


@HOOKS.hook(f"{DYNAMO_COMPILER}:_compile")
def _compile(compile_frame: Call) -> Any:
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], _NEVER)
    try:
        return compile_frame()
    finally:
        gc.set_threshold(*thresholds)
