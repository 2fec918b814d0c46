"""Serving through Triton's real JIT and Inductor's real loader. Only the launch itself is left out."""

import importlib.util
import json
import os
import shutil
import signal
import sys
from dataclasses import replace

import pytest
from conftest import CASES, H100, NOTHING, PROGRAMS, Ktool, counts

from ktool.store.store import Store

CASE = """
import importlib, json, sys, no_gpu
from triton.compiler.errors import CompilationError
outputs = []
for kernel, grid, arguments, expected in importlib.import_module(sys.argv[1]).launches("cpu"):
    try:
        kernel[grid](**arguments)
    except CompilationError as error:
        outputs.append(f"{type(error).__name__}: {error}")
    outputs += [arguments["counts"].tolist()] if "counts" in arguments else []
print(json.dumps({"launched": no_gpu.launched, "outputs": outputs}))
"""

SCALE = """
import json, sys, no_gpu, torch, tuned
kernel, n, limit = getattr(tuned, sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
for _ in range(2):
    tuned.launch(kernel, torch.empty(n), torch.empty(n), limit)
print(json.dumps({"block": no_gpu.launched[-1]["constants"]["BLOCK"], "hooks": tuned.hook_calls}))
"""


def scale(ktool, kernel="scale", n=1024, limit=1024, **options):
    return ktool.serve(ktool.write("scale.py", SCALE), kernel, n, limit, **options)


def run_case(ktool, name, **options):
    return ktool.serve(ktool.write("case.py", CASE), name, **options)


def digests(result):
    return [launch["digest"] for launch in result.json["launched"]]


@pytest.fixture(scope="module")
def tuned_store(tmp_path_factory):
    """Binaries of `tuned.scale` for both consumers, and an observed winner, BLOCK=256, for n=1024."""
    ktool = Ktool(tmp_path_factory.mktemp("tuned"))
    ktool.compile(PROGRAMS / "tuned.toml")
    assert counts(scale(ktool)) == {"compiled": 0, "trials": 3}
    return ktool.store


@pytest.fixture
def tuned(ktool, tuned_store):
    shutil.copytree(tuned_store, ktool.store)
    return ktool


def rewrite_winner(ktool, block, **changes):
    store = Store(ktool.store)
    (winner,) = store.winners("plain_scale")
    store.put_winner(replace(winner, config=winner.config | {"BLOCK": block}, **changes))


@pytest.mark.compat
def test_every_kind_of_argument_hits_in_the_jit(ktool):
    built = ktool.compile(PROGRAMS / "every_argument.toml", "--consumer", "jit")
    program = """
import json, no_gpu, torch, every_argument
every_argument.launch_all(torch.empty(192), torch.empty(32, dtype=torch.float16))
print(json.dumps({"launched": no_gpu.launched}, default=str))
"""
    result = ktool.serve("-c", program)
    assert (result.report["served"], result.report["compiled"]) == (4, 0)
    assert set(digests(result)) == {variant["digest"] for variant in built}


@pytest.mark.compat
def test_a_moved_store_serves_the_winner_with_no_trial(tuned):
    result = scale(tuned, flags=["--strict"])
    assert (result.json["block"], counts(result), result.report["served"]) == (256, NOTHING, 1)
    assert [entry["checked"] for entry in tuned.entries("--kind", "winner")] == ["none"]


@pytest.mark.compat
def test_inductor_gets_the_same_winner_by_the_kernels_key(tuned):
    program = """
import json, no_gpu, tuned
loaded = [no_gpu.torch_compile(lambda x, out: tuned.launch(tuned.scale, x, out), n, n) for n in (1024, 4096)]
print(json.dumps([[kernel["constants"]["BLOCK"] for kernel in kernels] for kernels in loaded]))
assert len(tuned.scale.configs) == 3
"""
    result = tuned.serve(tuned.write("p.py", program))
    assert result.json == [[256], [64, 128, 256]]
    assert (result.report["compiled"], [miss["kind"] for miss in result.report["misses"]]) == (0, ["winner"])


def test_strict_fails_on_a_size_or_a_gpu_model_that_was_not_tuned(tuned):
    result = scale(tuned, n=2048, flags=["--strict"], code=3)
    assert result.report["trials"] == 3
    assert "n=2048" in result.report["misses"][0]["reason"]
    assert scale(tuned, TEST_GPU="NVIDIA H200").report["trials"] == 3


def test_a_winner_that_the_call_prunes_is_not_served(tuned):
    result = scale(tuned, limit=128)
    assert (result.json["block"], result.report["trials"]) == (128, 2)


def test_one_config_after_pruning_is_not_timed(tuned):
    assert counts(scale(tuned, n=32, limit=64)) == NOTHING


def test_a_winner_maps_back_to_the_config_with_its_hook(tuned):
    result = scale(tuned, "hooked_scale")
    assert (result.json["hooks"], counts(result)) == ([256, 256], NOTHING)


@pytest.mark.long
def test_a_winner_outside_the_kernels_list_is_served_only_if_a_manifest_asked(tuned):
    rewrite_winner(tuned, 512, declared=True)
    assert scale(tuned).json["block"] == 512
    assert scale(tuned, "hooked_scale").json["hooks"] == [512, 512]
    assert scale(tuned, limit=256).json["block"] == 256
    rewrite_winner(tuned, 512, declared=False)
    assert scale(tuned).json["block"] == 256


@pytest.mark.slow
def test_reset_to_zero_applies_when_the_winner_comes_from_the_store(ktool):
    run_case(ktool, "accumulate_with_hook")
    ktool.forget_stock_caches()
    result = run_case(ktool, "accumulate_with_hook")
    assert (counts(result), result.json["outputs"]) == (NOTHING, [[0] * 8] * 2)
    assert not list(ktool.folder.glob("triton/*/*.autotune.json"))


@pytest.mark.slow
def test_a_changed_constant_never_gets_the_old_binary(ktool):
    stock = ktool.execute(sys.executable, ktool.write("case.py", CASE), "stale_constant", CASE_GAIN=3)
    three = ktool.compile(CASES / "stale_constant.toml", "-t", "sm_90", "--consumer", "jit", CASE_GAIN=3)
    five = run_case(ktool, "stale_constant", CASE_GAIN=5)
    assert five.report["compiled"] == 3
    assert not set(digests(five)) & {*digests(stock), *(variant["digest"] for variant in three)}
    assert sum("constant" in miss["reason"] for miss in five.report["misses"]) >= 2
    assert digests(run_case(ktool, "stale_constant", CASE_GAIN=3)) == [variant["digest"] for variant in three]
    again = run_case(ktool, "stale_constant", CASE_GAIN=5)
    assert (digests(again), counts(again)) == (digests(five), NOTHING)


@pytest.mark.slow
def test_a_binary_that_saw_no_target_is_neither_stored_nor_served(ktool):
    program = """
import no_gpu, torch, triton, target_branch
from triton.backends.compiler import GPUTarget
aligned = {(0,): [["tt.divisibility", 16]]}
source = triton.compiler.ASTSource(target_branch.report_target, {"dst": "*i32"}, attrs=aligned)
no_gpu.Driver.get_current_target = lambda self: GPUTarget("hip", "gfx942", 64)
print("222" in triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ttir"])
"""
    assert ktool.serve("-c", program).out == "True\n"
    assert ktool.entries() == []
    assert run_case(ktool, "target_branch").report["compiled"] == 1


@pytest.mark.slow
def test_verdicts_raise_what_stock_triton_raises(ktool):
    stock = ktool.execute(sys.executable, ktool.write("case.py", CASE), "integer_variants")
    ktool.forget_stock_caches()
    manifests = (CASES / f"{name}.toml" for name in ("integer_variants", "config_exceeds_limits"))
    ktool.compile(*manifests, "-t", "sm_90", "--consumer", "jit", code=1)
    served = run_case(ktool, "integer_variants")
    assert (served.json["outputs"], counts(served)) == (stock.json["outputs"], NOTHING)
    assert len(stock.json["outputs"]) == 1
    oversized = run_case(ktool, "config_exceeds_limits")
    assert oversized.report["compiled"] == 0
    assert {launch["constants"]["STEP"] for launch in oversized.json["launched"]} == {32}


def test_damage_is_a_miss_and_is_mended(tuned):
    for blob in tuned.store.glob("blobs/*/*.cubin"):
        blob.write_bytes(blob.read_bytes()[:100])
    result = scale(tuned)
    assert result.report["compiled"] == 1
    assert "damaged" in result.report["misses"][0]["reason"]
    for copy in tuned.folder.glob("triton/*/*"):
        copy.write_bytes(b"")
    assert counts(scale(tuned)) == NOTHING


def test_a_store_of_a_newer_format_does_not_stop_the_program(tuned):
    (tuned.store / "format").write_text("ktool store 99\n")
    result = scale(tuned)
    assert (result.json["block"], counts(result)) == (256, {"compiled": 3, "trials": 3})
    assert "format 99" in result.err


def test_intermediate_code_is_there_when_a_program_asks(tuned):
    program = """
import no_gpu, torch, tuned
kernel = tuned.plain_scale[(1,)](torch.empty(1024), torch.empty(1024), 1024, 1024, BLOCK=64)
print("tt.func" in kernel.asm["ttgir"], ".entry plain_scale" in kernel.asm["ptx"])
"""
    result = tuned.serve("-c", program)
    assert (result.out, result.report["served"], result.report["compiled"]) == ("True True\n", 1, 1)


def test_children_and_the_users_own_hooks_keep_working(tuned):
    tuned.write("site/sitecustomize.py", "import os; os.environ['MINE'] = os.environ.get('MINE', '') + 'x'")
    manager = """
from triton.runtime.cache import FileCacheManager
class Mine(FileCacheManager):
    def put_group(self, name, group):
        open("puts", "a").write(name + "\\n")
        return super().put_group(name, group)
"""
    tuned.write("site/mine.py", manager)
    tuned.write("scale.py", SCALE + "import os; assert os.environ['MINE'] == 'xxx'")
    parent = "import subprocess, sys; subprocess.run([sys.executable, 'scale.py', 'scale', '1024', '1024'], check=True)"
    path = f"{tuned.folder / 'site'}{os.pathsep}{tuned.environment['PYTHONPATH']}"
    result = tuned.serve("-c", parent, PYTHONPATH=path, TRITON_CACHE_MANAGER="mine:Mine")
    assert (result.report["served"], counts(result)) == (1, NOTHING)
    assert (tuned.folder / "puts").read_text() == "plain_scale.json\n"


def test_env_and_enable_serve_as_run_does(tuned):
    store = tuned.store.rename(tuned.folder / "it's a $store")
    rewrite = f"import no_gpu, tuned, ktool; ktool.enable({str(store)!r})\n"
    check = "assert len(no_gpu.launched) == 2, no_gpu.launched\n"
    tuned.execute(sys.executable, tuned.write("a.py", rewrite + SCALE + check), "scale", "1024", "1024")
    tuned.write("b.py", SCALE + check)
    script = 'eval "$("$0" -m ktool env --cache-dir "$1")" && "$0" b.py scale 1024 1024'
    assert tuned.execute("sh", "-c", script, sys.executable, store).json["block"] == 256


def test_best_config(tuned):
    program = """
import json, no_gpu, ktool, torch, tuned
x = torch.empty(1024)
calls = [((x, x, 1024), {}), ((), {"n": 1024}), ((), {"n": 7}), ((x.half(), x, 1024), {})]
print(json.dumps([ktool.best_config(tuned.plain_scale, *args, **kwargs) for args, kwargs in calls]))
"""
    winner = {"BLOCK": 256, "num_warps": 4, "num_ctas": 1, "num_stages": 3}
    assert tuned.execute(sys.executable, "-c", program).json == [winner, winner, None, None]
    assert tuned.entries("--kind", "winner")[0]["device"] == H100


def test_run_passes_on_the_exit_status_and_loads_nothing_heavy(ktool):
    program = "import sys; print(sorted({'torch', 'triton'} & set(sys.modules))); sys.exit(9)"
    assert ktool.serve("-c", program, code=9).out == "[]\n"
    ktool("run", "--", "sh", "-c", "kill -TERM $$", code=143)
    assert "cannot run" in ktool("run", "--", "./nothing-here", code=127).err
    assert json.loads((ktool.folder / "report.json").read_text())["misses"] == []
    assert not ktool.store.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_run_passes_signals_on(ktool, number):
    program = f"import os, signal, sys, time; signal.signal({int(number)}, lambda *_: sys.exit(42)); "
    program += f"time.sleep(1); os.kill(os.getppid(), {int(number)}); time.sleep(60)"
    assert ktool.execute("setsid", "-w", *ktool.command("run", "--", sys.executable, "-c", program), code=42).out == ""


@pytest.mark.slow
def test_a_winner_is_not_served_to_other_constexpr_arguments(ktool):
    program = """
        import sys, no_gpu, torch, triton, triton.language as tl

        @triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 32)], key=[])
        @triton.jit
        def fill(x, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
            tl.store(x + tl.arange(0, WIDTH * BLOCK), 1)

        fill[(1,)](torch.empty(4096), int(sys.argv[1]))
    """
    first, other, again = (ktool.serve(ktool.write("p.py", program), width).report for width in (2, 4, 2))
    assert [report["trials"] for report in (first, other, again)] == [2, 2, 0]
    assert "`WIDTH` is 4, and was 2" in other["misses"][0]["reason"]


@pytest.mark.long
def test_a_librarys_own_database_neither_hides_a_winner_nor_is_given_one(tuned):
    if not importlib.util.find_spec("flag_gems"):
        pytest.skip("flag_gems is not installed")
    program = """
        import no_gpu, torch, tuned
        from flag_gems.utils import libtuner
        kernel = libtuner(configs=tuned.configs(), key=["n"])(tuned.plain_scale)
        tuned.launch(kernel, torch.empty(1024), torch.empty(1024))
        print(len(no_gpu.launched), no_gpu.launched[-1]["constants"]["BLOCK"])
    """
    rewrite_winner(tuned, 64)
    script, vendor = tuned.write("p.py", program), {"GEMS_VENDOR": "nvidia"}
    assert tuned.serve(script, **vendor).out == "1 64\n"
    assert tuned.execute(sys.executable, script, **vendor).out == "4 256\n"
    assert tuned.serve(script, **vendor).out == "1 64\n"


@pytest.mark.long
def test_a_kernel_that_reads_a_constexpr_wrapped_function_hits_and_follows_its_edits(ktool):
    kernels = """
        import triton, triton.language as tl

        @tl.constexpr
        def gain():
            return 3

        @triton.jit
        def fill(x):
            value: tl.constexpr = gain()
            tl.store(x, value)
    """
    ktool.write("kernels.py", kernels)
    ktool.compile("kernels.py:fill", "--arg", "x=fp32[1]", "-t", "sm_90", "--consumer", "jit")
    program = "import no_gpu, torch, kernels; kernels.fill[(1,)](torch.empty(1))"
    assert ktool.serve("-c", program).report["compiled"] == 0
    ktool.write("kernels.py", kernels.replace("return 3", "return 33"))
    assert ktool.serve("-c", program).report["compiled"] == 1


def test_a_program_with_no_torch_compile_is_spared_its_hooks(tuned):
    program = SCALE + "assert 'ktool.serve.graphs' not in sys.modules\nimport torch._inductor\n"
    program += "assert 'ktool.serve.graphs' in sys.modules"
    assert counts(tuned.serve(tuned.write("p.py", program), "scale", 1024, 1024)) == NOTHING
