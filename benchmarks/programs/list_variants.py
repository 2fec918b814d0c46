"""Under `ktool compile`, write what Triton's `preload` needs for each variant of a script: SCRIPT FILE"""

import json
import runpy
import sys
from pathlib import Path
from typing import Any

import triton

script, listing = sys.argv[1:]


def note(*, fn: Any, compile: dict[str, Any], **_: Any) -> None:
    with Path(listing).open("a") as file:
        print(json.dumps([fn.module, fn.jit_function.__name__, compile["specialization_data"]]), file=file)


triton.knobs.runtime.jit_post_compile_hook = note
runpy.run_path(script, run_name="__main__")
