"""Programs that are as unlike each other as can be, against the keys that tests/record_keys.py took on a real H200."""

import importlib.util
import json

import pytest
from capturing import plan
from conftest import DATA, keys_by_kernel
from servers import require

PROGRAMS = sorted((DATA / "corpus").glob("*.py"))
# Each depends on a timing, on dynamic shapes, or on a value that capture makes up.
WARNED = {"gemma_generation", "gpt2_odd_vocabulary", "graph_network", "t5_translation"}
LIBRARIES = "accelerate", "fla", "lightning", "liger_kernel", "peft", "timm", "torch_geometric", "transformers"


@pytest.mark.long
@pytest.mark.recorded_keys
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.stem)
@pytest.mark.parametrize("tensors", ["cpu", "meta"])
def test_a_program_gives_every_key_that_a_gpu_asked_for(ktool, program, tensors):
    text = program.read_text()
    for library in (library for library in LIBRARIES if library in text):
        require(library, importlib.util.find_spec(library))
    launch = ["-c", f"torchrun --standalone --local-addr 127.0.0.1 {program}"] if "# torchrun" in text else [program]
    result = plan(ktool, *launch, "--tensors", tensors, target="h200", CXX="/usr/bin/g++").json
    recorded, built = (
        json.loads((DATA / f"keys/corpus/{program.stem}.json").read_text()),
        keys_by_kernel(result["variants"]),
    )
    # There may be more: an autotuner's configs that a GPU prunes, and those that Inductor might have added.
    # With no memory, `torch.equal` is false, so Liger also scales its gradients by one.
    assert built.keys() - ({"element_mul_kernel"} if tensors == "meta" else set()) == recorded["kernels"].keys()
    assert [kernel for kernel, keys in recorded["kernels"].items() if not built[kernel].issuperset(keys)] == []
    assert {graph["key"] for graph in result["graphs"]} - {None, ""} == set(recorded["graphs"])
    # With no memory, printing the checksum reads zeros.
    assert bool(result["warnings"]) == (program.stem in WARNED or tensors == "meta")
