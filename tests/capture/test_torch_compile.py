"""Whole torch.compile programs, with no GPU: capturing them, and keeping and serving what Inductor makes."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from capturing import assert_keys_of_training
from conftest import NOTHING, PROGRAMS, WORKLOADS, counts, keys_by_kernel, recorded_keys

from ktool.store.entries import list_records
from ktool.store.records import Artifact
from ktool.store.store import Store

RANK, MIX, LLAMA = PROGRAMS / "inductor_rank.py", WORKLOADS / "compiled_mix.py", WORKLOADS / "compiled_llama.py"


def plan(ktool, *args, target="h100", **options):
    return ktool("compile", "-t", target, "--dry-run", "--json", *args, **options).json


def timings(ktool):
    return list(list_records(Store(ktool.store), kind="timing"))


def kinds(ktool):
    return {entry["kind"] for entry in ktool.entries()}


@pytest.mark.slow
@pytest.mark.recorded_keys
@pytest.mark.parametrize(
    ("name", "tensors"),
    [
        ("block", "cpu"),
        pytest.param("training", "cpu", marks=pytest.mark.long),
        pytest.param("training", "meta", marks=pytest.mark.long),
    ],
)
def test_a_script_yields_the_keys_that_a_gpu_asked_for(ktool, name, tensors):
    result = plan(ktool, WORKLOADS / f"compiled_{name}.py", "--tensors", tensors)
    if name == "training":
        assert_keys_of_training(result["variants"])
    else:
        assert keys_by_kernel(result["variants"]) == recorded_keys(f"compiled_{name}")
    assert list(ktool.folder.iterdir()) == []


@pytest.mark.long
@pytest.mark.recorded_keys
@pytest.mark.parametrize(
    ("keys", "script"),
    [
        ("compiled_mix", [MIX, "--", "dynamic", "graphs", "breaks", "functions", "optimiser", "convolution"]),
        ("compiled_attention", [MIX, "--", "attention"]),
        ("compiled_more", [MIX, "--", "recomputed", "compiled_step", "flexible"]),
        ("compiled_llama", [LLAMA]),
        ("compiled_llama_train", [LLAMA, "--", "--train"]),
    ],
)
def test_so_do_other_ways_of_using_torch_compile(ktool, keys, script):
    if LLAMA in script:
        pytest.importorskip("transformers")
    result = plan(ktool, *script)
    assert keys_by_kernel(result["variants"]) == recorded_keys(keys)
    assert ["has dynamic shapes" in warning for warning in result["warnings"]] == [True] * ("dynamic" in script)


@pytest.mark.parametrize(
    "target",
    [
        pytest.param("a100", marks=pytest.mark.long),
        pytest.param("mi300x", marks=[pytest.mark.slow, pytest.mark.compat]),
    ],
)
def test_forward_and_backward_build_for_other_targets(ktool, target):
    built = ktool("compile", MIX, "-t", target, "--json", "--", "functions").json["variants"]
    assert {variant["status"] for variant in built} == {"compiled"}
    # The custom operator is opaque to Inductor, so the JIT launches the kernel inside it.
    assert {variant["consumer"] for variant in built if variant["kernel"] == "square_kernel"} == {"jit", "inductor"}
    assert any("sin" in variant["kernel"] for variant in built)  # the gradient of cos


@pytest.mark.long
def test_every_way_of_using_torch_compile_is_captured(ktool):
    result = plan(ktool, MIX)
    names = " ".join(variant["kernel"] for variant in result["variants"])
    assert [
        word
        for word in ("tanh_backward", "silu", "cumsum", "dropout", "convolution", "_attention")
        if word not in names
    ] == []
    assert ["has dynamic shapes" in warning for warning in result["warnings"]] == [True]


@pytest.mark.slow
def test_choices_that_need_timings_are_all_built_and_named(ktool):
    result = plan(ktool, MIX, "--", "templates")
    assert sum(variant["kernel"] == "triton_mm" for variant in result["variants"]) > 10
    assert "Inductor chooses among kernels by timing them" in result["warnings"][0]


@pytest.mark.slow
@pytest.mark.parametrize("line", ["torch.cuda.current_stream()", "with torch.cuda.stream(side): x = x + 1"])
def test_a_graph_that_meets_a_stream_is_never_changed_silently(ktool, line):
    script = f"""
        import torch
        torch._dynamo.config.suppress_errors = True
        side = torch.cuda.Stream()
        def run(x):
            x = x.sin()
            {line}
            return x.cos()
        torch.compile(run)(torch.randn(64, device="cuda"))
    """
    command = ktool.command("compile", ktool.write("s.py", script), "-t", "h100", "--dry-run", "--json")
    result = json.loads(subprocess.run(command, env=ktool.environment, stdout=subprocess.PIPE).stdout)
    assert "ktool run --record" in (result["errors"] + result["warnings"])[0]


@pytest.mark.slow
def test_a_graph_that_cannot_be_built_is_an_error_even_if_the_script_hides_it(ktool):
    script = """
        import torch, torch._inductor.config
        x = torch.randn(64, device="cuda")
        torch.compile(lambda x: x.sin())(x)
        torch._dynamo.config.suppress_errors = True
        torch._inductor.config.post_grad_custom_post_pass = lambda graph: torch.zeros(1, device="cuda:0").data_ptr() / 0
        torch.compile(lambda x: x.cos())(x)
    """
    result = plan(ktool, ktool.write("s.py", script), code=1)
    assert {variant["kernel"] for variant in result["variants"]} == {"triton_poi_fused_sin_0"}
    (error,) = result["errors"]
    assert "s.py:6: torch.compile cannot build this graph" in error
    assert "ktool run --record" in error


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param("pool", marks=[pytest.mark.slow, pytest.mark.compat]),
        pytest.param("descent", marks=pytest.mark.long),
        pytest.param("templates", marks=pytest.mark.long),
    ],
)
def test_what_one_rank_tuned_serves_another_from_a_moved_store(ktool, mode):
    first = ktool.serve(RANK, "cuda:0", mode)
    assert first.report["trials"] >= 2
    assert {miss["kind"] for miss in first.report["misses"]} == {
        "binary",
        "winner",
        *["timing"] * (mode == "templates"),
    }
    assert kinds(ktool) == {"binary", "graph", "source", "winner", *["timing"] * (mode == "templates")}
    if mode == "templates":
        assert {entry["kernel"] for entry in ktool.entries("--kind", "timing")} == {"mm", "fusion"}
        ktool("cache", "prune", "--kernel", "triton_mm", "--kernel", "triton_")
    ktool("cache", "prune", "--losers")
    ktool.forget_stock_caches()
    moved = ktool.store.rename(ktool.folder / "moved")
    second = ktool.serve(RANK, "cuda:1", mode, flags=["--strict"], KTOOL_CACHE_DIR=moved)
    assert (second.json, counts(second), second.report["misses"], second.report["warnings"]) == (
        first.json,
        NOTHING,
        [],
        [],
    )
    ktool.forget_stock_caches()
    other = ktool.serve(RANK, "cuda:0", mode, KTOOL_CACHE_DIR=moved, TEST_GPU="NVIDIA H200")
    assert other.report["trials"] == first.report["trials"]


@pytest.mark.long
@pytest.mark.parametrize(("mode", "flags"), [("same shapes", ["--no-graphs"]), ("multi", []), ("operator", [])])
def test_other_choices_are_made_once_too(ktool, mode, flags):
    first = ktool.serve(RANK, "cuda:0", mode, flags=flags)
    assert first.report["trials"] >= 2
    assert all(None not in timing.results.values() for timing in timings(ktool))
    ktool.forget_stock_caches()
    second = ktool.serve(RANK, "cuda:0", mode, flags=flags)
    assert (second.json, counts(second)) == (first.json, NOTHING)


@pytest.mark.long
def test_autotune_checks_a_descent_on_outputs_that_inductor_has_not_filled(ktool):
    program = f"""
        import contextlib, json, runpy, sys, triton
        from ktool.serve.activation import activate
        from ktool.serve.tuners import TunerServer
        from ktool.tune.worker.inductor import outputs_restored
        class Keeper(TunerServer):
            def before_pick(self, tuner, args):
                args[0].zero_()
                return filled_inside(tuner, args)
            def pick(self, tuner, configs, args):
                print(json.dumps([len(configs), args[0].item()]), file=sys.stderr)
        @contextlib.contextmanager
        def filled_inside(tuner, args):
            with outputs_restored(tuner, args):
                yield
                args[0].fill_(5)
        activate(None, Keeper(None))
        runpy.run_path({str(RANK)!r})
    """
    result = ktool.execute(sys.executable, ktool.write("p.py", program), "cuda:0", "descent")
    assert "[5, 0.0]" in result.err.splitlines()  # the descent's result, two listed configs and two runners-up


@pytest.mark.slow
def test_a_descent_that_stays_at_the_only_listed_config_is_checked_and_not_made_twice(ktool):
    arguments = ("cuda:0", "no better step")
    ktool.pretend()("autotune", RANK, "--no-lock", "--", *arguments)
    (winner,) = list_records(Store(ktool.store), kind="winner")
    assert (winner.checked, len(winner.trials)) == ("agreement", 3)
    again = ktool("autotune", RANK, "--no-lock", "--json", "--", *arguments).json
    assert (again["trials"], {winner["status"] for winner in again["winners"]}) == (0, {"cached"})
    ktool.forget_stock_caches()
    assert counts(ktool.serve(RANK, *arguments, flags=["--strict"])) == NOTHING


def test_of_two_ranks_timings_the_first_stays(ktool):
    store, first = Store(ktool.store), Artifact("timing", "mm", "sm_90", "GPU", "0" * 64, results={"mm": 1.0})
    for timing in (first, replace(first, results={"mm": 2.0})):
        store.put_artifact(timing, replace=False)
    assert timings(ktool) == [first]


@pytest.mark.long
def test_binaries_are_rebuilt_from_a_stores_sources_or_a_recording(ktool):
    first = ktool.serve(RANK, "cuda:0", "descent", flags=["--record", "run.jsonl"])
    for source in (ktool.store, "run.jsonl"):
        shutil.rmtree(ktool.store / "binaries")
        assert [v["key"] for v in ktool.compile(source, "-t", "h100", "--winners-only")] == list(first.json.values())
    ktool.forget_stock_caches()
    assert counts(ktool.serve(RANK, "cuda:0", "descent")) == NOTHING


@pytest.mark.long
def test_a_warm_inductor_cache_does_not_keep_the_store_empty(ktool):
    stock = ktool.execute(sys.executable, RANK, "cuda:0", "templates")
    assert ktool.serve(RANK, "cuda:0", "templates").report["trials"] == 0
    ktool.forget_stock_caches()
    served = ktool.serve(RANK, "cuda:0", "templates")
    assert (counts(served), served.json.keys()) == (NOTHING, stock.json.keys())


@pytest.mark.long
def test_a_key_that_depends_on_what_was_hashed_before_is_served_either_way(ktool):
    """Before Triton 3.8. Inductor's workers take its softmax kernels, which are like this, in any order."""
    program = """
        import json, sys, no_gpu, torch, triton, triton.language as tl
        SHIFT = tl.constexpr(1.0)
        @triton.jit
        def callee(v):
            return v + SHIFT
        @triton.jit
        def caller(x):
            tl.store(x, callee(tl.load(x)))
        if sys.argv[1:]:
            callee.cache_key
        compiled = caller[(1,)](torch.empty(1))
        assert compiled.hash == compiled.metadata.hash
        print(json.dumps(no_gpu.launched[0]["digest"]))
    """
    first = ktool.serve(ktool.write("p.py", program))
    assert ktool.serve("p.py", "callee first", flags=["--strict"]).json == first.json
