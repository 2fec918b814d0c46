"""torch.compile's graphs: built with no GPU, served by default, and never the wrong one."""

import shutil
import sys

import pytest
from conftest import NOTHING, PROGRAMS, counts

from ktool.store.entries import list_records
from ktool.store.store import Store

GRAPHS = PROGRAMS / "graphs.py"
slow, long = pytest.mark.slow, pytest.mark.long


def build(ktool, *functions, flags=(), program=GRAPHS, **options):
    return ktool("compile", program, "-t", "h100", "--json", *flags, "--", *functions, **options).json


def serve(ktool, *functions, flags=(), program=GRAPHS, **options):
    """As in a fresh container."""
    ktool.forget_stock_caches()
    return ktool.serve(program, *functions, flags=flags, **options)


def reasons(result):
    return {miss["graph"]: miss["reason"] for miss in result.report["graph_misses"]}


def statuses(built):
    return {(graph["function"], graph["stage"]): graph["status"] for graph in built["graphs"]}


def as_a_layer(ktool):
    """What a run stores then stays apart from what was built."""
    ktool.store.rename(ktool.folder / "built")
    return ["--layer", ktool.folder / "built"]


@slow
@pytest.mark.compat
def test_graphs_that_were_built_in_ci_with_no_gpu_travel_and_take_the_winners_of_later(ktool):
    functions = "trained", "with_a_tuned_kernel", "with_a_tuned_operator"
    built = statuses(build(ktool, *functions, CI="true"))
    assert (built["trained", "forward"], built["trained", "backward"], len(built)) == ("compiled", "compiled", 7)
    first = serve(ktool, *functions)
    assert (first.report["graphs"], first.report["graphs_compiled"], first.report["compiled"]) == (7, 0, 0)
    assert first.report["trials"] > 0
    ktool("cache", "prune", "--losers")
    ktool("cache", "export", "all.tar.zst")
    shutil.rmtree(ktool.store)
    ktool("cache", "import", "all.tar.zst")
    second = serve(ktool, *functions, flags=["--strict-graphs"])
    assert (second.json, counts(second), second.report["warnings"]) == (first.json, NOTHING, [])
    assert second.err.splitlines()[-1].endswith("served with 7 graphs, 0 compiled, 0 trials")


@slow
def test_an_edit_that_torchs_key_does_not_show_is_a_miss(ktool):
    edits = {
        "with_a_kernel": ("tl.constexpr(2)", "tl.constexpr(4)", "the kernel calls_a_helper has changed"),
        "with_a_triton_op": ("empty_like(x), 3)", "empty_like(x), 9)", "the operator graphs::add has changed"),
        "with_a_fake": ("new_empty(8, 8)", "new_empty(8, 8).T", "the operator graphs::opaque has changed"),
        "with_a_backward_formula": ("gradient * 5", "gradient * 6", "the operator graphs::differentiable has changed"),
    }
    text = GRAPHS.read_text()
    build(ktool, "plain", *edits, program=ktool.write("p.py", text))
    for old, new, _ in edits.values():
        assert text.count(old) == 1
        text = text.replace(old, new)
    served = serve(ktool, "plain", *edits, program=ktool.write("p.py", text))
    assert reasons(served) == {function: reason for function, (*_, reason) in edits.items()}
    assert "graph miss: with_a_kernel: the kernel calls_a_helper has changed" in served.err


@long
def test_so_is_an_edit_to_a_decomposition(ktool):
    program = ktool.write("p.py", GRAPHS.read_text())
    build(ktool, "with_a_decomposition", program=program)
    before = serve(ktool, "with_a_decomposition", program=program)
    ktool.write("p.py", GRAPHS.read_text().replace("x * 7", "x * 8"))
    after = ktool.serve(program, "with_a_decomposition")  # Inductor's own cache is warm, and would hit.
    assert reasons(before) == {}
    assert reasons(after) == {"with_a_decomposition": "the decomposition of aten.erfinv has changed"}
    assert before.json != after.json


@long
def test_only_a_graph_with_a_collective_belongs_to_its_rank(ktool):
    build(ktool, "plain", "with_a_collective", RANK=0)
    assert reasons(serve(ktool, "plain", "with_a_collective", RANK=0)) == {}
    (miss,) = reasons(serve(ktool, "plain", "with_a_collective", RANK=1)).items()
    assert miss[0] == "with_a_collective"
    assert miss[1].startswith("the rank is 1 of 2, and was 0 of 2")


@long
def test_a_miss_names_the_part_of_the_key_that_differs(ktool):
    build(ktool, "plain")
    layer = as_a_layer(ktool)
    for variables, reason in [
        ({"CXX": "clang++"}, None),
        ({"CI": "true"}, None),
        ({"TEST_GPU": "NVIDIA H200"}, "the GPU is NVIDIA H200, and was NVIDIA H100 80GB HBM3"),
        (
            {"TORCHINDUCTOR_MAX_AUTOTUNE_POINTWISE": 1},
            "Inductor's setting max_autotune_pointwise is True",
        ),
        ({"ROWS": 128}, "input 0 is float16[128, 256] on cuda:0 with strides [256, 1], and was float16[256, 256]"),
        ({"AUTOCAST": 1}, "autocast for cuda is torch.bfloat16, and was off"),
    ]:
        shutil.rmtree(ktool.store, ignore_errors=True)
        found = reasons(serve(ktool, "plain", flags=layer, **variables))
        assert found["plain"].startswith(reason) if reason else found == {}, found


@long
def test_guards_on_dynamic_shapes_are_checked(ktool):
    build(ktool, "dynamic", ROWS=300)
    assert reasons(serve(ktool, "dynamic", ROWS=400)) == {}
    # So many elements need indices of 64 bits.
    assert reasons(serve(ktool, "dynamic", ROWS=2**24)) == {"dynamic": "its sizes fail the guards of the stored graph"}


@slow
def test_strict_counts_graphs_only_when_asked_and_no_graphs_leaves_them_alone(ktool):
    assert build(ktool, "plain", flags=["--no-graphs"])["graphs"] == []
    left_out = serve(ktool, "plain", flags=["--strict", "--no-graphs"])
    assert (reasons(left_out), list(list_records(Store(ktool.store), kind="graph"))) == ({}, [])
    refused = serve(ktool, "plain", flags=["--strict-graphs"], code=3)
    assert reasons(refused) == {"plain": "the store has no graph of this function"}
    assert refused.err.splitlines()[-1].endswith("0 compiled, 0 trials, 2 graphs compiled")
    for blob in ktool.store.glob("blobs/*/*.pickle.gz"):
        blob.write_bytes(b"damaged")
    assert "damaged" in reasons(serve(ktool, "plain", flags=["--strict"]))["plain"]
    assert serve(ktool, "plain", flags=["--strict-graphs"]).report["graphs"] == 2


def test_strict_graphs_needs_graphs(ktool):
    assert "needs the graphs" in ktool("run", "--strict-graphs", "--no-graphs", "--", "true", code=2).err


@long
def test_a_graph_is_stored_only_with_real_timings(ktool):
    guessed = build(ktool, "templates")
    assert set(statuses(guessed).values()) == {"skipped"}
    assert "the store lacks timings" in guessed["notes"][0]
    assert list(list_records(Store(ktool.store), kind="graph")) == []
    timed = serve(ktool, "templates", flags=["--no-graphs"])
    assert set(statuses(build(ktool, "templates")).values()) == {"compiled"}
    assert serve(ktool, "templates", flags=["--strict-graphs"]).json == timed.json
    assert set(statuses(build(ktool, "templates")).values()) == {"cached"}


@long
def test_a_graph_with_a_constant_tensor_gives_its_kernels_and_is_not_stored(ktool):
    built = build(ktool, "with_a_constant")
    assert (set(statuses(built).values()), bool(built["variants"])) == ({"skipped"}, True)
    assert "it holds a constant tensor" in built["notes"][0]


@long
def test_autotune_renews_graphs_and_a_locked_build_makes_them_again(ktool):
    functions = "trained", "with_a_tuned_kernel"
    build(ktool, *functions)
    program = ktool.write("p.py", GRAPHS.read_text())
    tuned = ktool.pretend()("autotune", program, "--lock", "ktool.lock", "--", *functions)
    assert "trained (backward)" in tuned.out
    assert "triton_poi_fused" not in tuned.out
    first = serve(ktool, *functions, program=program, flags=["--strict-graphs"])
    shutil.rmtree(ktool.store)
    assert set(statuses(build(ktool, *functions, program=program, flags=["--locked"])).values()) == {"compiled"}
    assert serve(ktool, *functions, program=program, flags=["--strict-graphs"]).json == first.json


@long
def test_served_graphs_start_no_compile_workers(ktool):
    counted = """
        import contextlib, os, runpy, sys, no_gpu
        sys.argv = sys.argv[1:]
        runpy.run_path(sys.argv[0])
        from torch._inductor.async_compile import AsyncCompile, maybe_warm_pool
        maybe_warm_pool()
        AsyncCompile.wakeup()
        with contextlib.suppress(ChildProcessError):
            print("a child", os.waitpid(-1, os.WNOHANG), file=sys.stderr, flush=True)
        os._exit(0)  # torch may wait for minutes on workers that are still starting.
    """
    ktool.environment["TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER"] = "0"
    build(ktool, "plain")
    program = ktool.write("counted.py", counted)
    assert "a child" not in serve(ktool, GRAPHS, "plain", program=program, THREADS=2).err
    assert "a child" in serve(ktool, GRAPHS, "plain", program=program, THREADS=2, ROWS=64).err


ON_THE_CPU = """
    import json, os, sys
    if "EARLY" in os.environ:
        import multiprocessing
    import no_gpu, torch
    torch.accelerator.is_available = lambda: False
    FACTOR = int(os.environ["FACTOR"])
    torch.library.define("cpu::scale", "(Tensor x) -> Tensor")
    torch.library.impl("cpu::scale", "CompositeImplicitAutograd", lambda x: x * FACTOR)
    def step(x):
        return torch.ops.cpu.scale(x).square().sum()
    x = torch.ones(4, requires_grad=True)
    loss = torch.compile(step)(x)
    loss.backward()
    print(json.dumps([loss.item(), x.grad[0].item()]))
"""


@long
def test_a_graph_that_really_runs_gives_the_values_of_the_code_as_it_is_now(ktool):
    program = ktool.write("p.py", ON_THE_CPU)
    ktool.environment |= {"TORCHINDUCTOR_VEC_ISA_OK": "1"}  # Trying each instruction set takes a minute.
    first = serve(ktool, program=program, FACTOR=2)
    assert (first.json, first.report["graphs_compiled"]) == ([16, 8], 3)
    again = ktool.serve(program, flags=["--strict-graphs"], FACTOR=2, EARLY=1)
    assert (again.json, again.report["graphs"]) == ([16, 8], 3)
    assert ktool.execute(sys.executable, program, FACTOR=3).json == [16, 8]  # torch's own cache does not notice.
    edited = ktool.serve(program, FACTOR=3)
    assert (edited.json, reasons(edited)) == ([36, 18], {"step": "the operator cpu::scale has changed"})
    other = shutil.which("g++")
    assert reasons(ktool.serve(program, FACTOR=3, CXX=other)) == {
        "step": f"the C++ compiler ($CXX) is {other}, and was g++"
    }


@slow
@pytest.mark.compat
def test_full_garbage_collections_wait_only_while_dynamo_compiles(ktool):
    program = """
        import gc, torch
        gc.set_threshold(500, 7, 9)
        def backend(graph, inputs):
            assert gc.get_threshold()[2] > 1000
            return graph
        torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
        print(gc.get_threshold())
    """
    assert ktool.serve(ktool.write("p.py", program), flags=["--strict"]).out == "(500, 7, 9)\n"


@long
def test_torchs_log_still_has_the_parts_of_a_key(ktool):
    assert "] example_inputs[0]: " in serve(ktool, "plain", TORCH_LOGS="+inductor").err
