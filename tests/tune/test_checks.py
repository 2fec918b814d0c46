"""Which outputs count as right, on tensors of the CPU."""

import pytest
import torch

from ktool.build.space import Call
from ktool.model.launches import Checks
from ktool.tune.trials import Trial, tally
from ktool.tune.worker.compare import Tolerance
from ktool.tune.worker.prepared import PreparedConfig, PreparedLaunch
from ktool.tune.worker.trial_runner import TrialRunner

VALUES = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))


def agree(got, want):
    tolerance = Tolerance.of(Checks(), [torch.float32, want.dtype])
    return tolerance.difference("out", got, want, torch.zeros(want.shape).to(want.dtype)) is None


@pytest.mark.parametrize("mask", [-1e4, -1e9, torch.finfo(torch.float32).min, -torch.inf])
@pytest.mark.parametrize("real", [4, 32, 63])
def test_masked_values_do_not_widen_the_tolerance(mask, real):
    want = VALUES.clone()
    want[:, real:] = mask
    close, wrong = want + 2e-5, want.clone()
    wrong[:, 0] += 0.01
    assert (agree(close, want), agree(wrong, want)) == (True, False)


def test_large_values_keep_a_tolerance_of_their_own_size():
    want = VALUES * 1e9
    want[0, 0] = 1e-3
    assert agree(want + 1e4, want)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_fp8_may_be_rounded_the_other_way_and_not_scaled(dtype):
    want = (VALUES * 8).to(dtype)
    assert agree((VALUES * 8.05).to(dtype), want)
    assert not agree((VALUES * 6).to(dtype), want)


def test_a_step_of_rounding_is_accepted_for_quantised_values_and_never_for_indices():
    def nudged(want, by=1, rows=1):
        got = want.clone()
        got[:rows, :8] += by
        return got

    quantised, indices = (VALUES * 20).to(torch.int8), (VALUES * 20).abs().to(torch.int8)
    assert agree(nudged(quantised), quantised)
    assert not agree(nudged(quantised, by=2), quantised)
    assert not agree(nudged(quantised, rows=64), quantised)
    assert not agree(nudged(indices), indices)
    assert not agree(nudged(quantised.int()), quantised.int())


def groups_of(arguments, kernel, hook=None, configs=(0, 1, 2)):
    """The group that each config's trial joins. `kernel` and `hook` are given the config."""

    class Launcher:
        def __getitem__(self, grid):
            return kernel

    def prepare(index):
        return PreparedConfig(Call({}, configs[index], hook, (1,)), Launcher(), [configs[index]])

    runner, groups, found = TrialRunner(PreparedLaunch(arguments, prepare), "cpu"), {}, []
    for index in range(len(configs)):
        runner.load(index, "", {})
        found.append(runner.check(index, str(index), groups).group)
        groups.setdefault(found[-1], index)
    return found


def test_what_is_written_outside_a_view_is_compared():
    out, scratch = torch.zeros(8, 8), torch.zeros(1)
    arguments = {"first_row": out[0], "repeated": out[1, :1].expand(4), "scratch": scratch}
    assert groups_of(arguments, lambda config: out[: 4 if config == 2 else 8].fill_(1)) == ["0", "0", "2"]


def test_what_a_hook_prepares_for_each_config_is_no_output():
    out, schedule = torch.zeros(8), torch.zeros(1)
    arguments = {"out": out, "schedule": schedule}
    assert groups_of(arguments, lambda config: out.fill_(1), lambda config: schedule.fill_(config + 1)) == ["0"] * 3


def test_configs_that_differ_only_in_launch_options_share_a_vote():
    def judged(**groups):
        names = {name: "BLOCK={} num_warps={}".format(*name[1:].split("_")) for name in groups}
        differences = dict.fromkeys(names.values(), "`out` differs")
        return tally(
            {names[name]: Trial(group=names[first], differences=differences) for name, first in groups.items()}
        )

    assert judged(b1_2="b1_2", b1_4="b1_2", b8_2="b8_2").dispute
    assert len(judged(b1_2="b1_2", b1_4="b1_2", b1_8="b1_2", b4_2="b4_2", b8_2="b4_2").right) == 2
    assert list(judged(b1_2="b1_2", b1_4="b1_2", b1_8="b1_8").wrong) == ["BLOCK=1 num_warps=8"]


KERNELS = """
    import torch, triton, triton.language as tl

    @triton.jit
    def narrow(x, out):
        at = tl.arange(0, 1024)
        tl.store(out + at, tl.load(x + at).to(tl.float8e4nv))

    def narrowed(x, **_):
        return {"out": x.to(torch.float8_e4m3fn)}

    TIED = [triton.Config({"PART": 1}, num_warps=n) for n in (2, 4)] + [triton.Config({"PART": 2})]

    @triton.autotune(TIED, key=[])
    @triton.jit
    def tied(x, out, KIND: tl.constexpr, PART: tl.constexpr):
        at = tl.arange(0, 64)
        tl.store(out + at, tl.load(x + at) * PART, mask=at < (64 // PART if KIND == 1 else 64))
        if KIND == 2:
            tl.store(x + at, 7.0)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", [0, 1, 2], ids=["a wrong result", "another extent", "beside an equal result"])
def test_a_tie_is_broken_only_where_no_scratch_buffer_explains_it(ktool, kind):
    ktool.write("k.py", KERNELS)
    flags = f"--arg x=fp32[64] --arg out=fp32[64].zeros() --arg KIND={kind} --grid 1 -t h100".split()
    result = ktool("autotune", "k.py:tied", "--interpret", *flags, code=int(kind > 0))
    assert ("against the majority" in result.err, "under `ignore`" in result.err) == (kind == 0, kind > 0)


@pytest.mark.compat
def test_the_interpreter_rounds_to_fp8_as_torch_does(ktool):
    ktool.write("k.py", KERNELS)
    flags = [
        "--arg",
        "x=fp32[1024]",
        "--arg",
        "out=fp8e4nv[1024].zeros()",
        "--grid",
        "1",
        "--reference",
        "k.py:narrowed",
    ]
    (check,) = ktool("autotune", "k.py:narrow", "--interpret", "--json", "-t", "h100", *flags).json["checks"]
    assert (check["checked"], check["rejected"]) == ("reference", [])


@pytest.mark.slow
def test_a_script_is_tuned_or_left_to_triton_and_never_stopped(ktool):
    program = """
        import no_gpu, torch, triton, tuned, types
        x, table = torch.ones(8), torch.zeros(8, dtype=torch.int32)
        def kernel(**options):
            return triton.autotune(tuned.configs(**options), ["n"])(tuned.plain_scale)
        warmed = triton.heuristics({})(kernel())
        warmed.warmup(torch.float32, torch.float32, 1, 8, grid=(1,))
        warmed[(1,)](x, x, 1, 8)
        kernel()[lambda meta: (table.fill_(meta["BLOCK"]), (1,))[1]](x, table, 2, 8)
        kernel(pre_hook=lambda args: args["out"].resize_(args["BLOCK"]))[(1,)](x, torch.ones(1), 3, 8)
        kernel()[(1,)](x, types.SimpleNamespace(data_ptr=x.data_ptr, dtype=x.dtype), 4, 8)
    """
    result = ktool.pretend()("autotune", ktool.write("p.py", program), "--json").json
    assert [winner["tuning_key"]["n"] for winner in result["winners"]] == [1, 2, 3]
    causes = ["its grid writes to an argument", "a hook resizes one of its arguments", "`out` is no torch tensor"]
    assert [sum(cause in note for note in result["notes"]) for cause in causes] == [1, 1, 1]
