"""Training and inference programs as people write them, against the keys that a real H200 asked for."""

import sys

import pytest
from capturing import JOBS, keys_of_job, plan, recorded_job
from conftest import keys_by_kernel

slow, long = pytest.mark.slow, pytest.mark.long
AS_RECORDED = {"target": "h200", "CXX": "/usr/bin/g++"}


@pytest.mark.recorded_keys
@pytest.mark.parametrize(
    ("name", "needs", "is_warned"),
    [
        pytest.param("compiled_adam", [], False, marks=slow),
        pytest.param("nan_guard", [], False, marks=slow),
        pytest.param("flex_attention_train", [], False, marks=long),
        pytest.param("timm_convnet", ["timm", "torchvision"], False, marks=long),
        pytest.param("hf_trainer_compile", ["accelerate", "torchvision"], False, marks=slow),
        pytest.param("hf_generate", ["transformers", "torchvision"], False, marks=long),
        *(pytest.param(f"engine_like --seed {seed}", [], True, marks=long) for seed in range(3)),
    ],
)
def test_a_job_gives_exactly_the_keys_that_a_gpu_asked_for(ktool, name, needs, is_warned):
    for module in needs:
        pytest.importorskip(module)
    file, *arguments = name.split()
    result = plan(ktool, JOBS / f"{file}.py", "--", *arguments, **AS_RECORDED).json
    assert keys_by_kernel(result["variants"]) == keys_of_job(name)
    assert bool(result["warnings"]) == is_warned
    graphs = {graph["key"]: graph["status"] for graph in result["graphs"]}
    assert graphs == dict.fromkeys(recorded_job(name)["graphs"], "planned")


@pytest.mark.recorded_keys
@pytest.mark.parametrize(
    ("name", "ranks", "recorded"),
    [
        pytest.param("ddp_gpt", 2, "ddp_gpt", marks=slow),
        pytest.param("fsdp2_blocks", 1, "fsdp2_blocks", marks=long),
        pytest.param("fsdp2_blocks", 4, "fsdp2_blocks, rank 0 of 4", marks=long),
    ],
)
def test_so_does_a_job_under_torchrun(ktool, name, ranks, recorded):
    log = ktool.write("out/metrics.jsonl", "an earlier run")
    result = plan(ktool, "-c", f"OUT_DIR=out torchrun --nproc-per-node {ranks} {JOBS / name}.py", **AS_RECORDED).json
    assert (keys_by_kernel(result["variants"]), result["warnings"]) == (keys_of_job(recorded), [])
    # The GPU was rank 0. A graph's key has the index of its device, so each rank has its own.
    graphs, on_the_gpu = {graph["key"] for graph in result["graphs"]}, set(recorded_job(recorded)["graphs"])
    assert (on_the_gpu - graphs, len(graphs)) == (set(), ranks * len(on_the_gpu))
    assert (list(log.parent.iterdir()), log.read_text()) == ([log], "an earlier run")


@pytest.mark.long
def test_a_trainer_that_rotates_its_checkpoints_leaves_the_real_ones_alone(ktool):
    for module in ("accelerate", "liger_kernel"):
        pytest.importorskip(module)
    ktool.execute(sys.executable, JOBS / "rotates_checkpoints.py", "4", CUDA_VISIBLE_DEVICES="")

    def files():
        return {path: path.read_bytes() for path in (ktool.folder / "run").rglob("*") if path.is_file()}

    before = files()
    result = plan(ktool, JOBS / "rotates_checkpoints.py", "--", "8").json
    assert len(before) > 4
    assert files() == before
    assert result["variants"]
    assert "run/checkpoint-2" in result["notes"][0]


@pytest.mark.parametrize(
    ("case", "kernel"),
    [
        ("meta_library", "fill"),
        ("finfo_default", "fill_largest"),
        ("local_class", "fill_spaced"),
        pytest.param("aot_compile", "triton_poi_fused_add_sin_0", marks=long),
        pytest.param("operator_without_fake", "fill", marks=slow),
    ],
)
def test_what_inference_code_does(ktool, case, kernel):
    built = ktool("compile", JOBS / "capture_gaps.py", "-t", "h100", "--json", "--", case).json["variants"]
    assert (kernel, "compiled") in {(variant["kernel"], variant["status"]) for variant in built}


@pytest.mark.long
def test_a_router_gets_tokens_for_every_expert_and_a_warning_with_its_line(ktool):
    result = plan(ktool, JOBS / "router_sees_zeros.py")
    assert any("router_sees_zeros.py:20: the program goes by a value" in line for line in result.json["warnings"])
    tokens = next(line for line in result.err.splitlines() if line.startswith("tokens "))
    assert min(map(int, tokens.removeprefix("tokens ").strip("[]").split(","))) > 20


@pytest.mark.long
def test_dynamic_shapes_get_a_warning_with_their_line(ktool):
    assert plan(ktool, JOBS / "ragged_lengths.py", "--", "48", "48").json["warnings"] == []
    (warning,) = plan(ktool, JOBS / "ragged_lengths.py", "--", "48", "100").json["warnings"]
    assert "ragged_lengths.py:12: this graph has dynamic shapes" in warning
