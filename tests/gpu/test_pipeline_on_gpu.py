"""From a lock file to a container that starts warm, on a real GPU."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import CASES, NOTHING, WORKLOADS
from ray_cluster import Cluster, namespaces_work
from servers import require

pytestmark = pytest.mark.gpu

NOBODY = 65534

# Counts what stock Triton and Inductor compile and time in a script.
WATCHED = """
import json, runpy, sys, torch, triton
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
counts = {"compiled": 0, "trials": 0, "loaded": 0}
def count(name): counts[name] += 1
triton.knobs.compilation.listener = lambda cache_hit, **_: count("loaded" if cache_hit else "compiled")
for owner, name in ((triton.runtime.Autotuner, "_bench"), (CachingAutotuner, "bench")):
    setattr(owner, name, lambda *a, _stock=getattr(owner, name), **k: count("trials") or _stock(*a, **k))
runpy.run_path(sys.argv[1], run_name="__main__")
assert "ktool" not in sys.modules
print(json.dumps(counts))
"""


@pytest.fixture
def image():
    """A folder that any user can read."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)


def in_a_container(ktool, image, *command, **variables):
    """As a user who can write only to an empty home, with no program on the path."""
    subprocess.run(["chmod", "-R", "a+rX,a-w", image], check=True)
    with tempfile.TemporaryDirectory() as home:
        Path(home).chmod(0o777)
        kept = {name: value for name, value in ktool.environment.items() if name.startswith(("PYTHON", "LD_", "CUDA_"))}
        variables = kept | {"HOME": home, "TMPDIR": home, "USER": "nobody", "PATH": "/nowhere"} | variables
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        done = subprocess.run(command, cwd=home, env=variables, capture_output=True, text=True, **user)
        assert done.returncode == 0, done.stderr[-5000:]
        report = Path(home, "report.json")
        return done.stdout, json.loads(report.read_text()) if report.exists() else None


def ship(ktool, image, *inputs):
    """Tune, build the lock file with the GPU hidden, and import that and the host modules into the image."""
    lock = ("--lock", "ktool.lock")
    winners = ktool("autotune", *lock, "--json", *inputs).json["winners"]
    ktool("cache", "export", "modules.tar.zst", "--kind", "module")
    built = ktool("compile", "--locked", *lock, "--cache-dir", "locked", "--json", *inputs, CUDA_VISIBLE_DEVICES="")
    assert "warning" not in built.err
    ktool("cache", "export", "kernels.tar.zst", "--cache-dir", "locked")
    ktool("cache", "import", "kernels.tar.zst", "modules.tar.zst", "--cache-dir", image / "store")
    return winners


def served(ktool, image, script, *arguments, **variables):
    command = ktool.command("run", "--strict", "--report", "report.json", "--cache-dir", image / "store", "--")
    output, report = in_a_container(ktool, image, *command, sys.executable, image / script, *arguments, **variables)
    assert ({name: report[name] for name in NOTHING}, report["warnings"]) == (NOTHING, [])
    return output, report


def without_ktool(ktool, image, script, installed, **variables):
    output, _ = in_a_container(
        ktool, image, sys.executable, "-c", WATCHED, image / script, **installed["variables"], **variables
    )
    *printed, last = output.splitlines(keepends=True)
    return "".join(printed), json.loads(last)


def install(ktool, image):
    return ktool("cache", "install", image / "plain", "--cache-dir", image / "store", "--json").json


def test_the_matmul_starts_from_a_bundle(ktool, image):
    shutil.copy(WORKLOADS / "matmul.py", image)
    assert len(ship(ktool, image, WORKLOADS / "matmul.toml")) == 4
    installed = install(ktool, image)
    output, report = served(ktool, image, "matmul.py")
    assert (output.count("checksum"), report["winners"]) == (4, 4)
    stock, counts = without_ktool(ktool, image, "matmul.py", installed)
    assert (stock, counts["compiled"], counts["trials"]) == (output, 0, 0)


def test_fla_starts_from_a_bundle_and_from_installed_folders(ktool, image):
    script = shutil.copy(WORKLOADS / "fla_attention.py", image)
    winners = ship(ktool, image, script)
    before = (ktool.folder / "ktool.lock").read_text()
    again = ktool("autotune", script, "--lock", "ktool.lock", "--cache-dir", "fresh", "--json").json
    assert (again["trials"], (ktool.folder / "ktool.lock").read_text()) == (0, before)
    installed = install(ktool, image)
    assert (installed["winners"], installed["unserved"]) == (len(winners), [])
    output, report = served(ktool, image, "fla_attention.py")
    assert report["winners"] == len(winners) > 0
    stock, counts = without_ktool(ktool, image, "fla_attention.py", installed)
    assert (stock, counts) == (output, NOTHING | {"loaded": report["served"]})


@pytest.mark.parametrize(
    "program",
    [
        [WORKLOADS / "compiled_training.py"],
        [WORKLOADS / "compiled_block.py"],
        [WORKLOADS / "compiled_mix.py", "templates"],
    ],
    ids=["training", "block", "max-autotune"],
)
def test_torch_compile_starts_from_a_lock_file(ktool, image, program):
    script = Path(shutil.copy(program[0], image))
    winners = ship(ktool, image, script, "--", *program[1:])
    installed = install(ktool, image)
    tools = {"PATH": os.environ["PATH"]}  # Inductor asks the C++ compiler about the processor
    assert served(ktool, image, script.name, *program[1:], **tools)[1]["winners"] >= len(winners)
    if script.name == "compiled_training.py":
        assert (installed["winners"], installed["unserved"]) == (len(winners), [])
        copy = tempfile.mkdtemp()  # Inductor writes into its folder
        shutil.copytree(image / "plain" / "inductor", copy, dirs_exist_ok=True)
        subprocess.run(["chmod", "-R", "a+rwX", copy], check=True)
        installed["variables"]["TORCHINDUCTOR_CACHE_DIR"] = copy
        _, counts = without_ktool(ktool, image, script.name, installed, TORCHINDUCTOR_COMPILE_THREADS="1", **tools)
        shutil.rmtree(copy)
        assert (counts["compiled"], counts["trials"]) == (0, 0)


def test_a_ray_cluster_tunes_on_its_gpu_for_a_machine_with_none(ktool):
    require("Ray, and leave to make a network namespace", importlib.util.find_spec("ray") and namespaces_work())
    names = ("config_faults_or_hangs", "wrong_config_wins")
    for name in (*(f"{case}.{kind}" for case in names for kind in ("py", "toml")), "references.py"):
        shutil.copy(CASES / name, ktool.folder)
    with Cluster(ktool) as cluster:
        cluster.add("head", "--num-cpus=4", "--num-gpus=0")
        cluster.add("gpu", "--num-cpus=0", "--num-gpus=1")
        command = ("autotune", *(f"{name}.toml" for name in names), "--trial-timeout", "8s", "--json")
        remote = ktool(*command, "--executor", "ray", CUDA_VISIBLE_DEVICES="").json["winners"]
    ktool.prefix = []
    assert ktool.entries("--kind", "module")
    local = ktool(*command, "--cache-dir", "local").json["winners"]
    assert [(w["key"], w["checked"], [r["config"] for r in w["rejected"]]) for w in remote] == [
        (w["key"], w["checked"], [r["config"] for r in w["rejected"]]) for w in local
    ]
    assert all(winner["rejected"] for winner in remote)
