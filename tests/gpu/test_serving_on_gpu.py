"""Serving on a real GPU, in the JIT and under torch.compile."""

import sys

import pytest
from conftest import CASES, NOTHING, PROGRAMS, WORKLOADS, counts

pytestmark = pytest.mark.gpu

COMPILED_SCALE = """
import sys, torch, tuned
if "--pool" in sys.argv:
    from torch._inductor.async_compile import AsyncCompile
    AsyncCompile.wait_pool_ready()
    assert AsyncCompile.use_process_pool()
run = torch.compile(tuned.launch, dynamic=False, fullgraph=True) if "--compiled" in sys.argv else tuned.launch
for n in (1024, 4096):
    x, out = torch.rand(n, device="cuda"), torch.empty(n, device="cuda")
    run(tuned.scale, x, out)
    assert torch.equal(out, 2 * x)
assert len(tuned.scale.configs) == 3
"""

PRODUCTS = """
import sys, torch
from matmul import SHAPES, product
run = torch.compile(product, dynamic=False) if "--compiled" in sys.argv else product
for M, N, K in SHAPES:
    a, b = (torch.randn(shape, device="cuda", dtype=torch.float16) for shape in ((M, K), (K, N)))
    torch.testing.assert_close(run(a, b).float(), a.float() @ b.float(), rtol=2e-3, atol=2e-2)
"""


def test_the_matmul_is_tuned_once_and_served_from_a_moved_store(ktool):
    winners = ktool("autotune", WORKLOADS / "matmul.toml", "--json").json["winners"]
    assert [winner["checked"] for winner in winners] == ["reference"] * 4
    assert all(rejection["stage"] == "build" for winner in winners for rejection in winner["rejected"])
    moved = ktool.store.rename(ktool.folder / "moved")
    program = ktool.write("products.py", f"import sys; sys.path.append({str(WORKLOADS)!r})\n{PRODUCTS}")
    for arguments in ([], ["--compiled"]):
        ktool.forget_stock_caches()
        result = ktool.serve(program, *arguments, flags=["--strict"], KTOOL_CACHE_DIR=moved)
        assert (counts(result), result.report["winners"]) == (NOTHING, 4)


def test_inductors_compile_workers_are_served(ktool):
    ktool("autotune", PROGRAMS / "tuned.toml")
    result = ktool.serve(ktool.write("p.py", COMPILED_SCALE), "--compiled", "--pool", TORCHINDUCTOR_COMPILE_THREADS=2)
    assert counts(result) == NOTHING
    assert result.report["served"] > 0


@pytest.mark.parametrize("arguments", [[], ["--compiled"]])
def test_what_a_program_tunes_is_kept_unchecked(ktool, arguments):
    program = ktool.write("p.py", COMPILED_SCALE)
    assert ktool.serve(program, *arguments, flags=["--strict"], code=3).report["trials"] == 6
    assert [entry["checked"] for entry in ktool.entries("--kind", "winner")] == ["none", "none"]
    ktool.forget_stock_caches()
    assert counts(ktool.serve(program, *arguments)) == NOTHING


def test_hooks_and_reset_to_zero_hold_under_torch_compile(ktool):
    ktool("autotune", CASES / "accumulate_with_hook.toml")
    program = """
import torch, accumulate_with_hook as case
results = []
for kernel, grid, arguments, expected in case.launches("cuda"):
    run = torch.compile(lambda values, counts: kernel[grid](values, counts, 800), dynamic=False)
    for _ in range(2):
        run(arguments["values"], arguments["counts"])
        results.append(int(arguments["counts"].sum()))
print(results)
"""
    program = ktool.write("p.py", program)
    served = ktool.serve(program)
    ktool.forget_stock_caches()
    assert served.out == ktool.execute(sys.executable, program).out == "[800, 800, 800, 1600]\n"
    assert (served.report["winners"], served.report["trials"]) == (2, 0)
    # Inductor does make a kernel of its own out of the hook's `zero_()`.
    assert [miss["kernel"] for miss in served.report["misses"] if not miss["kernel"].startswith("triton_")] == []


@pytest.mark.parametrize("compiled", [False, True])
def test_stock_tuning_passes_over_a_variant_that_was_stopped_early(ktool, compiled):
    variants = ktool.compile(CASES / "config_exceeds_limits.toml", "-t", "native")
    assert [variant["digest"] for variant in variants if variant["status"] == "unusable"] == [None, None]
    program = f"""
import torch, config_exceeds_limits as case
for kernel, grid, arguments, expected in case.launches("cuda"):
    launch = lambda arguments: kernel[grid](**arguments)
    (torch.compile(launch, dynamic=False, fullgraph=True) if {compiled} else launch)(arguments)
    for name, values in expected.items():
        torch.testing.assert_close(arguments[name].float(), values.float(), rtol=1e-2, atol=1e-1)
"""
    report = ktool.serve(ktool.write("p.py", program)).report
    assert (report["served"], report["compiled"]) == (3, 0)
