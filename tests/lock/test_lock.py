"""The lock file. Its winners come from made-up trials; all else is real."""

import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace

import pytest
from conftest import DATA, H100, NOTHING, TRACES, WORKLOADS, Ktool, counts, keys_by_kernel, recorded_keys
from records import PROBLEM

from ktool.errors import InputError
from ktool.lock.contents import Lock, Use
from ktool.lock.text import lock_text, read_lock
from ktool.model.targets import parse_target
from ktool.store.records import TIMING, Artifact, Winner

pytestmark = pytest.mark.xdist_group("lock")

PROJECT = DATA / "project"
CHECK = ("compile", "--locked", "--dry-run", "--consumer", "jit")


@pytest.fixture(scope="module")
def tuned_project(tmp_path_factory):
    ktool = Ktool(tmp_path_factory.mktemp("tuned")).pretend()
    shutil.copytree(PROJECT, ktool.folder, dirs_exist_ok=True)
    assert "Wrote ktool.lock" in ktool("autotune").err
    return ktool.folder


@pytest.fixture
def project(ktool, tuned_project):
    """A checkout with a lock file, and no store."""
    for path in tuned_project.glob("*.*"):
        shutil.copy(path, ktool.folder)
    return ktool.pretend()


def edit(ktool, name, old, new):
    text = (ktool.folder / name).read_text()
    assert old in text
    (ktool.folder / name).write_text(text.replace(old, new))


def lock_of(ktool):
    return (ktool.folder / "ktool.lock").read_text()


def for_script(ktool):
    """As if `autotune app.py --lock ktool.lock` had found the same winners."""
    ktool.write("ktool.lock", re.sub(r"used_by = .*", 'used_by = [{input = "app.py"}]', lock_of(ktool)))


def test_from_a_lock_file_to_a_served_program(project):
    winners = tomllib.loads(lock_of(project))["winner"]
    assert [(w["kernel"], w["device"], w["tuning_key"]["n"], w["config"]["BLOCK"]) for w in winners] == [
        ("shift", H100, 512, 256),
        ("shift", H100, 4096, 256),
    ]
    built = project.compile("--locked", TEST_GPUS=None)
    assert [(v["consumer"], v["config"]["BLOCK"], v["status"]) for v in built] == [
        ("jit", 256, "compiled"),
        ("inductor", 256, "compiled"),
    ]
    assert [entry["kind"] for entry in project.entries()] == ["binary", "binary", "winner", "winner"]
    project("cache", "export", "kernels.tar.zst")
    project("cache", "import", "kernels.tar.zst", "--cache-dir", "image")
    shutil.rmtree(project.store)
    served = project.serve("-c", "import no_gpu, app; app.main('cpu')", flags=["--strict", "--layer", "image"])
    assert (counts(served), served.report["winners"], served.report["served"]) == (NOTHING, 2, 1)
    assert not project.store.exists()


@pytest.mark.slow
def test_a_kernel_that_has_moved_down_is_not_stale_and_is_not_tuned_again(project):
    before = lock_of(project)
    edit(project, "app.py", "\n@triton.jit\ndef offset", "\n# One\n# Two\n@triton.jit\ndef offset")
    project(*CHECK)
    assert not project.store.exists()
    result = project("autotune", "--json")
    assert (result.json["trials"], result.json["compiled"]) == (0, 2)
    assert (lock_of(project), "Wrote" in result.err) == (before, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("app.py", "mask=i < n) +", "mask=i < n) -", "its source changed"),
        ("app.py", "return 1.0", "return 2.0", "the source of a callee"),
        ("app.py", "(64, 128, 256)", "(64, 128, 256, 512)", "its configs changed"),
        ("ktool.toml", "grid =", 'where = "BLOCK > 64"\ngrid =', "its configs changed"),
        ("ktool.toml", "[512, 4096]", "[512, 4096, 8192]", "its sizes changed: n=8192 float32 is new"),
        ("ktool.toml", "[512, 4096]", "[512]", "its sizes changed: ktool.toml no longer has n=4096"),
        ("ktool.toml", 'out = "fp32[n]"', 'out = "fp32[2 * n]"', "its arguments or their sizes changed"),
        ("ktool.lock", "BLOCK = 256", "BLOCK = 2", "its configs changed: its winner, BLOCK=2 "),
    ],
)
def test_a_stale_lock_file_exits_3_with_the_kernel_and_the_cause(project, name, old, new, cause):
    edit(project, name, old, new)
    assert f"\n  shift on {H100}: {cause}" in project("compile", "--locked", "--consumer", "jit", code=3).err
    assert not project.store.exists()


@pytest.mark.long
def test_tuning_again_replaces_only_what_changed(project):
    kept = lock_of(project).split("\n\n")[2]
    edit(project, "ktool.toml", "[512, 4096]", "[512, 8192]")
    assert [winner["status"] for winner in project("autotune", "--json").json["winners"]] == ["cached", "tuned"]
    assert kept in lock_of(project)
    assert [winner["tuning_key"]["n"] for winner in tomllib.loads(lock_of(project))["winner"]] == [512, 8192]


@pytest.mark.long
def test_another_gpu_model_adds_to_the_file(project):
    before = lock_of(project)
    assert "and not on NVIDIA H200" in project(*CHECK, "-t", "h200", code=3).err
    project("autotune", TEST_GPUS="h200")
    assert lock_of(project).startswith(before)
    edit(project, "ktool.toml", '["sm_90"]', '["sm_90", "gfx942"]')
    result = project("compile", "--locked", "--consumer", "jit", "--cache-dir", "both")
    assert "nothing is built for gfx942" in result.err
    devices = [entry["device"] for entry in project.entries("--kind", "winner", "--cache-dir", "both")]
    assert sorted(devices) == [H100, H100, "NVIDIA H200", "NVIDIA H200"]


@pytest.mark.slow
def test_a_script_is_built_from_its_winners_and_is_stale_at_other_sizes(project):
    for_script(project)
    assert [variant["config"]["BLOCK"] for variant in project.compile("app.py", "--locked")] == [256]
    assert len(project.entries("--kind", "winner")) == 2
    edit(project, "app.py", "(512, 4096)", "(512, 2048)")
    assert "its sizes changed: n=2048 float32 is new" in project("compile", "app.py", "--locked", code=3).err


@pytest.mark.slow
def test_a_script_is_stale_with_other_configs_also_under_torch_compile(project):
    for_script(project)
    edit(project, "app.py", "(64, 128, 256)", "(128, 256)")
    edit(project, "app.py", "        launch(x,", "        torch.compile(launch, dynamic=False)(x,")
    assert f"shift on {H100}: its configs changed\n" in project("compile", "app.py", "--locked", code=3).err


def test_the_lock_file_overrules_the_store(project, tuned_project):
    shutil.copytree(tuned_project / "store", project.store)
    edit(project, "ktool.lock", "BLOCK = 256", "BLOCK = 64")
    project("compile", "--locked", "--consumer", "jit")
    assert [entry["config"]["BLOCK"] for entry in project.entries("--kind", "winner")] == [64, 64]


@pytest.mark.slow
def test_with_the_no_lock_variable_the_lock_file_is_neither_read_nor_written(project):
    project.write("ktool.lock", "not a lock file")
    project("autotune", KTOOL_NO_LOCK=1)
    assert lock_of(project) == "not a lock file"


def test_no_lock_file_is_out_of_date_and_a_broken_one_is_not_overwritten(project):
    edit(project, "ktool.lock", "time_us", "<<<<<<< ours\ntime_us")
    before = lock_of(project)
    assert "merge conflict" in project("autotune", code=2).err
    assert lock_of(project) == before
    (project.folder / "ktool.lock").unlink()
    assert "there is no ktool.lock" in project(*CHECK, code=3).err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 3", "Upgrade ktool"),
        ("version = 1", "", "not a lock file"),
        ("config =", "confg =", "winner 1: there is no field 'confg'. Did you mean 'config'?"),
        ("time_us = ", 'time_us = "fast" # ', "time_us: this must be a number"),
        ('kernel = "shift"', 'kernel = ""', "malformed"),
        ("[[gpu]]", "[gpu]", "double brackets"),
        ("sms = ", "sms = = ", "not a lock file: Invalid value"),
    ],
)
def test_a_bad_lock_file_gets_a_clear_error(project, old, new, message):
    edit(project, "ktool.lock", old, new)
    with pytest.raises(InputError, match=re.escape(message)):
        read_lock(project.folder / "ktool.lock")


def lock_with(*choices):
    lock = Lock({target.device: target for target in map(parse_target, ("h200", "h100"))})
    for choice in choices:
        lock.add(choice, [Use("ktool.toml", "train.py --name 'é \"x\"'"), Use("b.toml")])
    return lock


def winner(device=H100, block=64, **tuning_key):
    config = {"BLOCK": block, "TILE": [1, None], "ACT": None}
    problem = replace(PROBLEM, tuning_key=tuning_key, constants={"a b": "tl.float32\n", "SCALE": 1.0, "ON": True})
    trials = [{"config": config, "time_us": 1.5}]
    return Winner(problem, "sm_90", device, config, "reference", 1.5, 0.0, True, "search", trials, [], 86400, sms=132)


def test_the_text_keeps_every_value_and_is_sorted_by_size(tmp_path):
    timing = Artifact(TIMING, "mm", "sm_90", H100, "a" * 64, "b" * 16, results={"z = [1]": 0.5, "a": None})
    choices = [winner(n=1024), timing, winner(n=2**64), winner(n=96), winner(n=None)]
    (path := tmp_path / "ktool.lock").write_text(text := lock_text(lock_with(*choices)))
    assert text == lock_text(lock_with(*reversed(choices))) == lock_text(read_lock(path))
    assert read_lock(path) == lock_with(*choices)
    assert [block["tuning_key"]["n"] for block in tomllib.loads(text)["winner"]] == [{}, 96, 1024, 2**64]
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert read_lock(path) == lock_with(*choices)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_branches_that_tuned_on_different_models_merge_without_conflict(tmp_path):
    ours, theirs = [winner(n=1, block=128), winner(n=2)], [winner("NVIDIA H200", 256, n=1), winner("NVIDIA H200", n=0)]
    base = [winner(n=1)], [winner("NVIDIA H200", n=1)]
    versions = {"ours": ours + base[1], "base": base[0] + base[1], "theirs": base[0] + theirs}
    for name, choices in versions.items():
        (tmp_path / name).write_text(lock_text(lock_with(*choices)))
    subprocess.run(["git", "merge-file", *versions], cwd=tmp_path, check=True)
    assert (tmp_path / "ours").read_text() == lock_text(lock_with(*ours, *theirs))


@pytest.mark.slow
def test_installed_folders_serve_the_winners_to_stock_triton_from_where_they_were_put(project):
    project("compile", "--locked", "--consumer", "jit")
    final = project.folder / "where it's read"
    exports = project("cache", "install", "staging", "--at", final).out
    (project.folder / "staging").rename(final)
    shutil.rmtree(project.store)
    before = sorted(final.rglob("*"))
    program = "import no_gpu, sys, app; app.main('cpu'); print([k['constants']['BLOCK'] for k in no_gpu.launched])"
    program += "; assert 'ktool' not in sys.modules"
    assert (
        project.execute("sh", "-c", f'{exports}\nexec "$@"', "sh", sys.executable, "-c", program).out == "[256, 256]\n"
    )
    assert sorted(final.rglob("*")) == before


@pytest.mark.long
@pytest.mark.recorded_keys
def test_a_real_gpus_lock_file_gives_the_best_configs_that_inductor_looks_for(ktool):
    shutil.copy(WORKLOADS / "compiled_training.py", ktool.folder)
    variants = ktool.compile("compiled_training.py", "--locked", "--lock", DATA / "locks" / "compiled_training.lock")
    assert all(keys <= recorded_keys("compiled_training")[name] for name, keys in keys_by_kernel(variants).items())
    installed = ktool("cache", "install", "plain", "--json").json
    assert (installed["winners"], installed["unserved"]) == (11, [])
    written = {path.name for path in (ktool.folder / "plain").rglob("*.best_config")}
    assert {path.name for path in (TRACES / "inductor_cache").rglob("*.best_config")} <= written


@pytest.mark.long
def test_a_winner_is_one_that_every_launch_with_its_key_allows(project):
    edit(project, "ktool.toml", "{ n = [512, 4096] }", '{ n = [512], m = [4096, 128] }\nwhere = "BLOCK <= m"')
    (winner,) = project("autotune", "--json").json["winners"]
    assert (winner["config"]["BLOCK"], [rejection["config"]["BLOCK"] for rejection in winner["rejected"]]) == (
        128,
        [256],
    )
    project(*CHECK)


@pytest.mark.slow
def test_a_scripts_winner_is_stale_even_if_its_kernel_now_has_one_config(project):
    for_script(project)
    edit(project, "ktool.toml", "grid =", "configs = { BLOCK = [256, 512] }\ngrid =")
    assert "its configs changed" in project(*CHECK, code=3).err
    edit(project, "app.py", "(64, 128, 256)", "(64,)")
    assert "its configs changed" in project(*CHECK, "app.py", code=3).err
