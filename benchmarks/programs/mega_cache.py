"""Run a script with torch's Mega-Cache, loaded from a file or, if there is none, saved to it: SCRIPT FILE"""

import runpy
import sys
from pathlib import Path

import torch

artifacts = Path(sys.argv[2])
if artifacts.exists():
    assert torch.compiler.load_cache_artifacts(artifacts.read_bytes())
runpy.run_path(sys.argv[1], run_name="__main__")
if not artifacts.exists():
    artifacts.write_bytes(torch.compiler.save_cache_artifacts()[0])
