"""Record the keys of the kernels and graphs that a command asks for on a real GPU, with stock Triton and torch.

python tests/record_keys.py FILE COMMAND...
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def keys_in(triton_cache, inductor_cache):
    kernels = {}
    for group in triton_cache.glob("*/__grp__*.json"):
        metadata = json.loads(group.with_name(group.name.removeprefix("__grp__")).read_text())
        kernels.setdefault(metadata["name"], []).append(metadata["hash"])
    graphs = [*inductor_cache.glob("aotautograd/*"), *inductor_cache.glob("fxgraph/*/*")]
    return {
        "kernels": {name: sorted(kernels[name]) for name in sorted(kernels)},
        "graphs": sorted(folder.name for folder in graphs if any(folder.iterdir())),
    }


def record(command, folder):
    caches = {"TRITON_CACHE_DIR": folder / "triton", "TORCHINDUCTOR_CACHE_DIR": folder / "inductor"}
    # $CXX and $CI are part of a graph's key.
    variables = {name: value for name, value in os.environ.items() if name != "CI"} | {"CXX": "/usr/bin/g++"}
    # Inductor's workers would use torch's ptxas and its main process Triton's, so keys would depend on a race.
    variables["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    subprocess.run(command, env=variables | caches, check=True)
    device = subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"], text=True)
    return {"device": device.strip(), **keys_in(*caches.values())}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(sys.argv[1]).write_text(json.dumps(record(sys.argv[2:], Path(folder)), indent=1) + "\n")
