"""A float32 launch gets the tolerance of tf32 where its IR has a dot product, and only there."""

import sys

import pytest
import triton

KERNELS = """
    import torch, triton, triton.language as tl
    from triton.language import dot as product

    @triton.jit
    def by_alias(a):
        return product(a, a)

    @triton.jit
    def summed(a):
        return tl.sum(a[:, :, None] * a[None, :, :], 1)

    @triton.jit
    def in_a_dead_branch(a, USE_DOT: tl.constexpr = False):
        return tl.dot(a, a) if USE_DOT else a * a

    @triton.jit
    def dot_in_name_only(a):
        dot = a * a
        return dot

    @triton.jit
    def square(x, out, BODY: tl.constexpr, ERROR: tl.constexpr):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        tl.store(out + at, BODY(tl.load(x + at)) * (1 + ERROR))

    @triton.jit
    def either(x, out, USE_DOT: tl.constexpr, ERROR: tl.constexpr):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        a = tl.load(x + at)
        if USE_DOT:
            a = tl.dot(a, (at % 17 == 0).to(tl.float32))
        tl.store(out + at, a * (1 + ERROR))

    def pick():
        return {"USE_DOT": 0, "ERROR": 0.0}

    def copy(x):
        out = torch.empty_like(x)
        either[(1,)](x, out, **pick())
        return out

    def make(device):
        return {"x": torch.randn(16, 16, device=device)}
"""


@pytest.mark.slow
@pytest.mark.compat
def test_a_dot_product_is_found_in_the_ir(ktool):
    ktool.write("k.py", KERNELS)
    program = """
        import json, no_gpu, torch, k
        from ktool.model.launches import Launch
        from ktool.tune.worker import trial_runner
        from ktool.tune.worker.launches import JitLaunch

        class Binary:
            def __getitem__(self, grid):
                return lambda x, out, body, error: out.fill_(1 + error)

        trial_runner._kernel = lambda ast, key, files: Binary()
        agree = {}
        for body in k.by_alias, k.summed, k.in_a_dead_branch, k.dot_in_name_only:
            arguments = {"x": torch.ones(256), "out": torch.zeros(256), "BODY": body}
            configs = [{"ERROR": error} for error in (0.0, 0.002, 0.1)]
            launch = JitLaunch(Launch(k.square, "", arguments, (1,), configs))
            runner = trial_runner.TrialRunner(launch.prepare(), "cpu")
            for index in range(3):
                runner.load(index, "", {"cubin": b""})
            runner.check(0, "first", {})
            agree[body.__name__] = [runner.check(i, "other", {"first": 0}).group == "first" for i in (1, 2)]

        from triton.compiler import ASTSource, compile
        signature = dict(x="*fp32", out="*fp32", BODY="constexpr", ERROR="constexpr")
        source = ASTSource(k.square, signature, dict(BODY=k.summed, ERROR=0))
        print(json.dumps([agree, "tt.dot" in compile(source).asm["ttir"]]))
    """
    agree, sum_became_a_dot = ktool.execute(sys.executable, ktool.write("p.py", program)).json
    assert sum_became_a_dot or not triton.__version__.startswith("3.6")
    assert agree == {
        "by_alias": [True, False],
        "summed": [sum_became_a_dot, False],
        "in_a_dead_branch": [False, False],
        "dot_in_name_only": [False, False],
    }


@pytest.mark.slow
@pytest.mark.compat
def test_the_worker_that_is_sent_a_scripts_launch_finds_it_too(ktool):
    ktool.write("k.py", KERNELS)
    program = """
        import no_gpu, torch, triton, k
        configs = [triton.Config({"USE_DOT": use}) for use in (0, 1)]
        triton.autotune(configs, [])(k.either)[(1,)](torch.ones(256), torch.zeros(256), ERROR=0.0)
    """
    log = ktool.folder / "dots"
    result = ktool.pretend()("autotune", ktool.write("p.py", program), "--json", TEST_DOTS=log).json
    assert [note for note in result["notes"] if "own process" in note] == []
    assert sorted(log.read_text().splitlines()) == ["0 False", "1 True"]


@pytest.mark.slow
def test_each_config_of_a_function_gets_the_tolerance_of_what_it_launches(ktool):
    ktool.write("k.py", KERNELS)
    manifest = """
        targets = ["h100"]
        [[function]]
        call = "k.py:copy"
        chooser = "k.py:pick"
        inputs = "k.py:make"
        configs = { USE_DOT = [0, 1], ERROR = [0.002, 0.1] }
    """
    ktool.write("ktool.toml", manifest)
    (winner,) = ktool.pretend()("autotune", "--json").json["winners"]
    rejected = {(one["config"]["USE_DOT"], one["config"]["ERROR"]) for one in winner["rejected"]}
    assert rejected == {(0, 0.002), (0, 0.1), (1, 0.1)}


@pytest.mark.slow
def test_the_interpreter_goes_by_the_source(ktool):
    ktool.write("k.py", KERNELS)
    ktool.write("reference.py", "def copied(x, **_):\n    return {'out': x}\n")
    manifest = """
        targets = ["h100"]
        [[kernel]]
        source = "k.py:either"
        args = { x = "fp32[256]", out = "fp32[256].zeros()", USE_DOT = 1 }
        grid = "1"
        reference = "reference.py:copied"
        configs = { ERROR = [0.002, 0.1] }
    """
    ktool.write("ktool.toml", manifest)
    (check,) = ktool("autotune", "--interpret", "--json").json["checks"]
    assert [one["config"]["ERROR"] for one in check["rejected"]] == [0.1]
