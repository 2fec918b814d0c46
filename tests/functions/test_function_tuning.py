"""[[function]] from the manifest to the served program. Only the GPU is simulated: see programs/simulated_gpu.py."""

import json
import shutil
import sys
import tomllib

import pytest
from conftest import DATA, NOTHING, ROOT, WORKLOADS, Ktool, counts

FUNCTIONS = DATA / "functions"
pytestmark = pytest.mark.xdist_group("functions")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    ktool = Ktool(tmp_path_factory.mktemp("functions")).pretend()
    shutil.copytree(FUNCTIONS, ktool.folder, dirs_exist_ok=True)
    return ktool, ktool("autotune", "--json")


@pytest.fixture
def tuned(first_run, ktool):
    shutil.copytree(first_run[0].folder, ktool.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.pyc"))
    ktool.forget_stock_caches()
    return ktool.pretend()


@pytest.fixture
def untuned(ktool):
    shutil.copytree(FUNCTIONS, ktool.folder, dirs_exist_ok=True)
    return ktool.pretend()


def winner_misses(result):
    return [miss["reason"] for miss in result.report["misses"] if miss["kind"] == "winner"]


@pytest.mark.slow
def test_the_fastest_right_config_wins_and_each_wrong_one_says_how(first_run):
    winners = first_run[1].json["winners"]
    assert "miss" not in first_run[1].err  # as it would if a trial had to compile
    assert [(w["kernel"], w["tuning_key"]["n"], w["config"], w["checked"]) for w in winners] == [
        ("normalise()", n, {"BLOCK": 64, "FLAW": 0}, "reference") for n in (128, 256)
    ]
    assert winners[0]["time_us"] == pytest.approx(2 * 1000 / 64)  # both launches
    reasons = {rejection["config"]["FLAW"]: rejection["reason"] for rejection in winners[0]["rejected"]}
    assert reasons[1].startswith("against the chooser's own answer, `result[0]` differs")
    assert "such as nan for" in reasons[2]
    assert "`x` differs" in reasons[3]


@pytest.mark.slow
@pytest.mark.compat
def test_the_winner_is_served_through_an_imported_name_and_a_cache(tuned):
    result = tuned.serve("use.py", "float32", 128, 160, 256, flags=["--strict"])
    assert (result.json, counts(result), result.report["winners"]) == ([64, 32, 64], NOTHING, 2)
    (reason,) = winner_misses(result)
    assert reason.startswith("it has no winner for n=160 exact=True, so its chooser's own answer stands")


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        pytest.param("positives.py", "* count /", "* count * 1 /", "positives:scale changed", marks=pytest.mark.slow),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("positives.py", "pick(len(x))", "pick(x.numel())", "positives:normalise changed"),
                ("positives.py", "cdiv(len(x), ", "cdiv(x.numel(), ", "positives:blocks_of changed"),
                ("positives.py", "GAIN = 2", "GAIN = 3", "positives:normalise changed"),
                ("tiles.py", "Tile(int(", "Tile(0 + int(", "tiles:pick changed"),
            ]
        ),
    ],
)
def test_an_edit_makes_the_winner_stale_for_programs_and_for_the_lock_file(tuned, file, old, new, cause):
    edit(tuned.folder / file, old, new)
    result = tuned.serve("use.py", "float32", 128)
    assert result.json == [32]
    assert winner_misses(result)[0].endswith(cause)
    assert cause in tuned("compile", "--locked", code=3).err


@pytest.mark.long
def test_another_answer_of_its_own_another_dtype_or_another_gpu_is_a_miss(tuned):
    for dtype, variables, block, cause in [
        ("float32", {"TEST_OWN_BLOCK": 16}, 16, "the chooser's own answer has changed"),
        ("float64", {}, 32, "`x` is float64, and was float32"),
        ("float32", {"TEST_GPU": "NVIDIA H200"}, 32, "the GPU is NVIDIA H200, and was NVIDIA H100 80GB HBM3"),
    ]:
        result = tuned.serve("use.py", dtype, 128, **variables)
        assert result.json == [block]
        assert winner_misses(result)[0].endswith(cause)


@pytest.mark.slow
def test_the_lock_file_rebuilds_the_winners_with_no_gpu(tuned):
    (first, _) = tomllib.loads((tuned.folder / "ktool.lock").read_text())["winner"]
    assert (first["chooser"], set(first["kernels"])) == ("tiles:pick", {"positives:partial_sums", "positives:scale"})
    shutil.rmtree(tuned.store)
    built = tuned.compile("--locked")
    assert sorted((v["kernel"], v["config"]["BLOCK"]) for v in built) == [("partial_sums", 64), ("scale", 64)]
    result = tuned.serve("use.py", "float32", 256, flags=["--strict"])
    assert (result.json, counts(result)) == ([64], NOTHING)


@pytest.mark.long
def test_compile_builds_all_that_the_trials_need_and_a_second_search_is_spared(untuned):
    document = untuned("compile", "--json").json
    assert sorted(variant["kernel"] for variant in document["variants"]) == ["partial_sums"] * 5 + ["scale"] * 3
    binaries = len(untuned.entries("--kind", "binary"))
    assert untuned("autotune", "--json").json["compiled"] == 0
    assert len(untuned.entries("--kind", "binary")) == binaries
    again = untuned("autotune", "--json", "--html", "page.html").json
    assert ([winner["status"] for winner in again["winners"]], again["trials"]) == (["cached"] * 2, 0)
    assert "normalise()" in (untuned.folder / "page.html").read_text()


@pytest.mark.long
def test_shards_and_cover_take_a_function(untuned):
    def keys(*flags):
        return sorted(variant["key"] for variant in untuned.compile("--dry-run", *flags))

    whole = keys()
    assert sorted(keys("--shard", "1/2") + keys("--shard", "2/2")) == whole
    assert set(keys("--cover")) >= set(whole)


@pytest.mark.slow
def test_a_bundle_of_winners_has_their_binaries_and_those_of_the_choosers_own_answer(tuned):
    tuned("cache", "export", "winners.tar.zst", "--winners-only")
    shutil.rmtree(tuned.store)
    tuned("cache", "import", "winners.tar.zst")
    kept = {(entry["kernel"], *entry["config"].values()) for entry in tuned.entries("--kind", "binary")}
    assert {kernel[:2] for kernel in kept} == {
        (name, block) for name in ("partial_sums", "scale") for block in (32, 64)
    }
    assert len(kept) == 4
    assert len(tuned.entries("-k", "normalise")) == 2


@pytest.mark.long
def test_a_fault_costs_one_config_and_two_gpus_share_the_sizes(untuned):
    edit(untuned.folder / "ktool.toml", "FLAW = 1", "FLAW = 4")
    edit(untuned.folder / "ktool.toml", "sizes", 'reference = "positives.py:reference"\nsizes')
    log = untuned.folder / "trials"
    winners = untuned.pretend("h100,h100")("autotune", "--json", TEST_TRIALS=log, TEST_TRIAL_COMPANY=2).json["winners"]
    assert {line.split()[0] for line in log.read_text().splitlines()} == {"0", "1"}
    for winner in winners:
        reasons = {rejection["config"]["FLAW"]: rejection["reason"] for rejection in winner["rejected"]}
        assert reasons[4].startswith("fault:")
        assert reasons[2].startswith("against the reference")
        assert winner["config"] == {"BLOCK": 64, "FLAW": 0}


@pytest.mark.long
def test_a_budget_always_tries_the_choosers_own_answer_and_the_next_run_goes_on(untuned):
    edit(untuned.folder / "ktool.toml", "[128, 256]", "[128]")
    (partial,) = (first := untuned("autotune", "--json", "--budget", "1%").json)["winners"]
    assert (partial["status"], first["trials"], partial["config"]["BLOCK"]) == ("partial", 1, 32)
    rest = untuned("autotune", "--json").json
    assert (rest["winners"][0]["config"]["BLOCK"], first["trials"] + rest["trials"]) == (64, 5)


@pytest.mark.long
def test_a_budget_builds_only_what_it_tries_and_the_binaries_of_a_reused_winner(tuned):
    shutil.rmtree(tuned.store)
    reused = tuned("autotune", "--json", "--budget", "10m").json
    assert ([winner["status"] for winner in reused["winners"]], reused["compiled"]) == (["cached"] * 2, 2)
    forced = tuned("autotune", "--json", "--budget", "10m", "--force").json
    assert [(w["config"]["BLOCK"], len(w["rejected"]), w["status"]) for w in forced["winners"]] == [
        (64, 3, "tuned")
    ] * 2
    assert len(tuned.entries("--kind", "binary")) == 8


PICKS_A_KERNEL = """
import torch, triton, triton.language as tl

@triton.jit
def usual(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) * 2)

@triton.jit
def rare(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) + tl.load(x + at))

kernels = {(1, 64): rare}

def pick(n):
    return {"WAY": 0, "BLOCK": 8}

def double(x):
    config, out = pick(len(x)), torch.empty_like(x)
    kernel = kernels.get((config["WAY"], config["BLOCK"]), usual)
    kernel[(len(x) // config["BLOCK"],)](x, out, config["BLOCK"])
    return out

def make(device):
    return {"x": torch.randn(64, device=device)}
"""


@pytest.mark.long
def test_a_budget_plans_with_few_configs_and_rejects_one_whose_kernel_they_did_not_show(ktool):
    ktool.write("doubling.py", PICKS_A_KERNEL)
    places = 'call = "doubling.py:double"\nchooser = "doubling.py:pick"\ninputs = "doubling.py:make"'
    ktool.write("ktool.toml", f"[[function]]\n{places}\nconfigs = {{ WAY = [0, 1], BLOCK = [16, 32, 64] }}")
    (budgeted,) = ktool.pretend()("autotune", "--json", "--budget", "10m").json["winners"]
    (rejected,) = budgeted["rejected"]
    assert (rejected["config"], "without --budget" in rejected["reason"]) == ({"WAY": 1, "BLOCK": 64}, True)
    (whole,) = ktool("autotune", "--json").json["winners"]
    assert (whole["status"], whole["rejected"]) == ("tuned", [])


@pytest.mark.long
def test_the_timings_of_a_function_can_be_recorded(ktool):
    """At a size that the interpreter can bear."""
    shutil.copy(WORKLOADS / "attention.py", ktool.folder)
    head = (WORKLOADS / "attention_wide.toml").read_text().partition("configs =")[0]
    space = "configs = { BLOCK_M = 32, BLOCK_N = [16, 64, 256], HEADS_FIRST = 1, SPLIT_MASK = 1 }"
    ktool.write("ktool.toml", f"{head}{space}\nsizes = {{ heads = 2, length = 128, dim = 16 }}")
    ktool.pretend().execute(sys.executable, ROOT / "tests" / "record_timings.py", "ktool.toml", "2", "times.json")
    (times,) = json.loads((ktool.folder / "times.json").read_text())["microseconds"].values()
    assert list(times.values()) == [[15.6] * 2, [31.2] * 2, [31.2] * 2]


@pytest.mark.long
def test_the_interpreter_checks_a_function(untuned):
    (check, _) = untuned("autotune", "--interpret", "--json", TEST_GPUS=None).json["checks"]
    assert [config["BLOCK"] for config in check["right"]] == [32, 64]
    assert [rejection["config"]["FLAW"] for rejection in check["rejected"]] == [1, 2, 3]


@pytest.mark.long
def test_a_script_that_is_captured_goes_on_with_the_winner(tuned):
    tuned.write("train.py", "import positives\npositives.normalise(**positives.make(128, 'cuda'))")
    assert {variant["key"] for variant in tuned.compile("train.py", "-t", "h100")} == {
        variant["key"] for variant in tuned.compile("--winners-only")
    }


@pytest.mark.long
def test_a_kernel_with_an_autotuner_and_a_key_that_a_kernel_computes(untuned):
    untuned.write(
        "nested.py",
        """
        import torch, triton, triton.language as tl

        @triton.autotune([triton.Config({"WIDTH": w}) for w in (64, 128)], [], do_bench=lambda *a, **k: [1] * 3)
        @triton.jit
        def count(x, out, WIDTH: tl.constexpr):
            at = tl.arange(0, WIDTH)
            tl.store(out, tl.sum(tl.load(x + at, mask=at < 64, other=0.0)).to(tl.int32))

        @triton.jit
        def fill(out, BLOCK: tl.constexpr):
            tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 7)

        def pick(rows):
            return 16

        def call(x):
            total = torch.empty(1, dtype=torch.int32, device=x.device)
            count[(1,)](x, total)
            block, out = pick(int(total)), torch.empty(64, dtype=torch.int32, device=x.device)
            fill[(64 // block,)](out, block)
            return 7 // int(out[0]) * out

        def make(device):
            return {"x": torch.ones(64, device=device)}
        """,
    )
    untuned.write(
        "ktool.toml",
        '[[function]]\ncall = "nested.py:call"\nchooser = "nested.py:pick"\ninputs = "nested.py:make"\n'
        "configs = { BLOCK = [32, 64] }",
    )
    document = untuned("autotune", "--json").json
    assert [(w["tuning_key"], w["config"]) for w in document["winners"]] == [({"rows": 64}, {"BLOCK": 64})]
    assert "it fails unless its kernels run" in document["notes"][0]
    program = "import no_gpu, simulated_gpu, nested; simulated_gpu.install(); nested.call(**nested.make('cpu'))"
    result = untuned.serve("-c", program, flags=["--strict"])
    assert (counts(result), result.report["winners"]) == (NOTHING, 2)
    edit(untuned.folder / "nested.py", "7 // int(out[0]) * ", "")
    document = untuned("compile", "-t", "h100", "--dry-run", "--json").json
    assert sorted(variant["kernel"] for variant in document["variants"]) == ["count"] * 2 + ["fill"] * 3
    assert "call() reads values from the GPU" in document["notes"][0]


@pytest.mark.long
def test_layers_of_one_shape_share_the_winner_of_their_method(untuned):
    untuned.write(
        "layers.py",
        """
        import torch, triton
        from positives import scale

        class Layer(torch.nn.Module):
            def __init__(self, n, number=0):
                super().__init__()
                self.n, self.number, self.total = n, number, torch.nn.Parameter(torch.ones(1))

            def pick(self, *, kind):
                return {"BLOCK": min(self.n, 16)}, kind

            def forward(self, x):
                (config, _), out = self.pick(kind="plain"), torch.empty_like(x)
                scale[(triton.cdiv(self.n, config["BLOCK"]),)](x, self.total, out, self.n, 2, **config)
                return {"out": out}

        def make(device):
            return {"self": Layer(128).to(device), "x": torch.randn(128, device=device)}
        """,
    )
    untuned.write(
        "ktool.toml",
        '[[function]]\ncall = "layers:Layer.forward"\nchooser = "layers:Layer.pick"\ninputs = "layers:make"\n'
        "configs = { BLOCK = [32, 64] }",
    )
    (winner,) = untuned("autotune", "--json").json["winners"]
    assert winner["tuning_key"] == {"self.n": 128, "kind": "plain"}
    program = "import no_gpu, simulated_gpu as s, layers, ktool, torch; ktool.enable(); s.install()"
    program += "; [layers.Layer(n, 5)(torch.ones(n)) for n in (128, 256)]; print([a['BLOCK'] for a in s.launched])"
    assert untuned.execute(sys.executable, "-c", program).json == [64, 16]


@pytest.mark.slow
def test_a_script_that_defines_its_own_chooser_runs_the_winners_with_stocks_checksum(ktool):
    for name in ("moe_wrapper.py", "moe_inputs.py", "moe.toml"):
        shutil.copy(WORKLOADS / name, ktool.folder)
    manifest = ktool.folder / "moe.toml"
    head = manifest.read_text().partition("sizes =")[0]
    manifest.write_text(
        head + "sizes = { M = 2, E = 2, N = 64, K = 64 }\nconfigs = { BLOCK_M = 32, BLOCK_N = [64, 128] }"
    )
    (winner,) = ktool.pretend()("autotune", manifest, "--json").json["winners"]
    assert (winner["config"]["BLOCK_M"], winner["config"]["BLOCK_K"]) == (32, 64)
    assert winner["rejected"][0]["reason"].startswith("AssertionError (at ")
    # Only the GPU is put in place. The script's own `import triton` starts ktool, before the chooser is defined.
    edit(ktool.folder / "moe_wrapper.py", "    main()", "    import no_gpu, simulated_gpu as s; s.install(); main()")
    edit(ktool.folder / "moe_wrapper.py", "; main()", "; main(); print(s.launched[0]['BLOCK_M'])")
    command = "moe_wrapper.py", "--device", "cpu", "--tokens", "2", "--shape", "2", "64", "64"
    served, stock = ktool.serve(*command, flags=["--strict"]), ktool.execute(sys.executable, *command)
    (*_, checksum, block), (*_, stock_checksum, stock_block) = served.out.splitlines(), stock.out.splitlines()
    assert (checksum, block, stock_block, counts(served)) == (stock_checksum, "32", "16", NOTHING)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('chooser = "tiles.py:pick"\n', "", "function 1: chooser is missing. Add it"),
        ("call =", "source =", "there is no field 'source'"),
        ('"tiles.py:pick"', '"pick"', "chooser: 'pick' does not name a function"),
        ("[{ BLOCK = 64 },", "[{},", "configs: a config sets nothing"),
        ("[128, 256]", f"{list(range(400))}, m = {list(range(400))}", "160,000 combinations"),
    ],
    ids=range(5),
)
def test_a_malformed_function_is_refused_before_anything_is_loaded(untuned, old, new, message):
    edit(untuned.folder / "ktool.toml", old, new)
    assert message in untuned("compile", code=2).err


@pytest.mark.long
@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("ktool.toml", "positives.py:normalise", "positives.py:scale", "declare it under [[kernel]]"),
        ("ktool.toml", "tiles.py:pick", "positives.py:reference", "normalise() did not call it at n=128"),
        ("ktool.toml", "{ BLOCK = 64 }", "{ BLOCKS = 64 }", "it returns a Tile, which has no field 'BLOCKS'"),
        ("ktool.toml", "sizes", 'where = "BLOCK > n"\nsizes', "where: no config passes it at n=128"),
        ("positives.py", '{"x": ', '{"y": ', "cannot be called with what positives.py:make returns"),
        ("positives.py", "pick(len(x))", "pick(len(x), object())", "`exact` is a object, which ktool cannot compare"),
        ("positives.py", "pick(len(x))", "pick(1) and pick(2)", "asks it for n=1 exact=True and for n=2 exact=True"),
        ("positives.py", "    blocks = b", "    assert tile.BLOCK == 32; blocks = b", "configs: none works at n=128"),
    ],
    ids=range(8),
)
def test_a_function_that_cannot_be_tuned_is_told_why(untuned, file, old, new, message):
    edit(untuned.folder / file, old, new)
    assert message in untuned("compile", "--dry-run", code=2).err
