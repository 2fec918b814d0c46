"""Record the keys that a script asks for on a real GPU: python tests/record_keys.py SCRIPT FILE"""

import json
import runpy
import sys
from pathlib import Path

import triton

if __name__ == "__main__":
    script, file = sys.argv[1:]
    keys = {}
    triton.knobs.compilation.listener = lambda src, metadata, **_: keys.setdefault(src.name, set()).add(
        metadata["hash"]
    )
    sys.argv = [script]
    runpy.run_path(script, run_name="__main__")
    Path(file).write_text(json.dumps({name: sorted(keys[name]) for name in sorted(keys)}, indent=1) + "\n")
