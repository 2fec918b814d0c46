"""Record the keys that a script asks for on a real GPU: python tests/record_keys.py FILE SCRIPT [ARGUMENT]..."""

import json
import os
import runpy
import sys
from pathlib import Path

import triton

if __name__ == "__main__":
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # a listener does not hear Inductor's workers
    _, file, *sys.argv = sys.argv
    keys = {}
    triton.knobs.compilation.listener = lambda src, metadata, **_: keys.setdefault(src.name, set()).add(
        metadata["hash"]
    )
    runpy.run_path(sys.argv[0], run_name="__main__")
    Path(file).write_text(json.dumps({name: sorted(keys[name]) for name in sorted(keys)}, indent=1) + "\n")
