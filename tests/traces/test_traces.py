"""Traces as inputs. The samples are real files from an H200."""

import base64
import gzip
import json
import math
import shutil

import pytest
import zstandard
from capturing import assert_keys_of_training
from conftest import TRACES, WORKLOADS, keys_by_kernel, recorded_keys

from ktool.errors import InputError, KtoolError
from ktool.traces.reading import read_traces
from ktool.traces.tritonparse.arguments import example_arguments, launch_arguments
from ktool.traces.tritonparse.logged import Compilation

EXECUTION, LOG, RUNNABLE, FOLDER = (
    TRACES / name for name in ("execution_trace.json", "tritonparse.ndjson", "fx_graph_runnable.py", "inductor_cache")
)
(OUTPUT_CODE,) = (path for path in (TRACES / "execution_trace_resources").iterdir() if path.stat().st_size > 10_000)


def plan(ktool, *args, **options):
    return ktool("compile", *args, "--dry-run", "--json", **options).json


def are_among(variants, name):
    recorded = recorded_keys(name)
    return all(variant["key"] in recorded[variant["kernel"]] for variant in variants)


@pytest.mark.parametrize(
    ("trace", "gates"),
    [
        pytest.param(EXECUTION, 6, marks=pytest.mark.slow),
        pytest.param(LOG, 12, marks=pytest.mark.long),
        pytest.param(RUNNABLE, 6, marks=pytest.mark.long),
    ],
    ids=lambda v: getattr(v, "stem", ""),
)
def test_a_trace_builds_for_any_target(ktool, trace, gates):
    result = ktool("compile", trace, "-t", "sm_90,sm_80,gfx942", "--emit", "out", "--json").json
    assert {variant["status"] for variant in result["variants"]} == {"compiled"}
    for target in ("sm_90", "sm_80", "gfx942"):
        kernels = [variant["kernel"] for variant in result["variants"] if variant["target"] == target]
        assert sum(kernel.startswith("gate_kernel") for kernel in kernels) == gates
        assert len({kernel for kernel in kernels if kernel.startswith("triton_")}) >= 3
        built_for = {
            json.loads(path.read_text())["target"]["arch"] for path in ktool.folder.glob(f"out/{target}/*.json")
        }
        assert built_for == {{"sm_90": 90, "sm_80": 80}.get(target, target)}
    assert ktool.entries("--kind", "winner") == []
    assert sorted(path.name for path in ktool.folder.iterdir()) == ["out", "store"]
    warning = {EXECUTION: "a run on sm_80 may ask for others", LOG: "does not define `silu`", RUNNABLE: "will not ask"}
    assert warning[trace] in "\n".join(result["notes"])


@pytest.mark.slow
@pytest.mark.recorded_keys
@pytest.mark.parametrize("trace", [EXECUTION, OUTPUT_CODE], ids=["execution", "output_code"])
def test_inductors_modules_give_the_keys_that_the_gpu_asked_for(ktool, trace):
    result = plan(ktool, trace, "-t", "sm_90")
    assert (len(result["variants"]), result["notes"]) == (10, [])
    assert are_among(result["variants"], "compiled_block")


@pytest.mark.long
@pytest.mark.recorded_keys
def test_another_target_gets_the_keys_that_the_script_has_there(ktool):
    for target in ("a100", "mi300x"):
        script = keys_by_kernel(
            plan(ktool, WORKLOADS / "compiled_block.py", "-t", target, "--consumer", "inductor")["variants"]
        )
        assert keys_by_kernel(plan(ktool, EXECUTION, "-t", target)["variants"])["gate_kernel"] == script["gate_kernel"]


@pytest.mark.long
@pytest.mark.recorded_keys
def test_a_log_gives_the_keys_of_the_run_as_far_as_it_has_the_source(ktool):
    log = shutil.copy(LOG, ktool.folder)
    shutil.copy(WORKLOADS / "compiled_block.py", ktool.folder)  # it has no main guard, and must not be run
    variants = plan(ktool, log, "-t", "sm_90")["variants"]
    whole = [v for v in variants if (v["kernel"], v["consumer"]) != ("gate_kernel", "inductor")]
    assert (len(whole), are_among(whole, "compiled_block")) == (10, True)
    shutil.copytree(TRACES / "execution_trace_resources", ktool.folder, dirs_exist_ok=True)
    result = plan(ktool, log, "-t", "sm_90")
    assert (keys_by_kernel(result["variants"]), result["notes"]) == (recorded_keys("compiled_block"), [])


@pytest.mark.long
@pytest.mark.recorded_keys
def test_a_cache_folder_gives_the_gpus_keys_and_winners_for_the_model_that_is_named(ktool):
    unnamed = plan(ktool, FOLDER, "-t", "sm_90")
    assert_keys_of_training(unnamed["variants"])
    assert "name the one GPU model" in unnamed["notes"][0]
    assert "name the one GPU model" in plan(ktool, FOLDER, "-t", "h100,h200")["notes"][0]
    assert not ktool.store.exists()

    built = ktool.compile(FOLDER, "-t", "h200", "--winners-only")
    winners = ktool.entries("--kind", "winner")
    assert {(w["device"], w["checked"], w["time_us"]) for w in winners} == {("NVIDIA H200", "none", None)}
    assert (len(winners), len(built)) == (11, 33)
    # Inductor notes the key of each best config's binary beside it, in base 32.
    noted = {json.loads(path.read_text())["triton_cache_hash"] for path in FOLDER.glob("*/*.best_config")}
    assert noted <= {base64.b32encode(bytes.fromhex(variant["key"])).decode().rstrip("=") for variant in built}

    script = [WORKLOADS / "compiled_training.py", "--winners-only"]
    assert keys_by_kernel(plan(ktool, *script, "-t", "h200")["variants"]) == keys_by_kernel(built)
    assert len(plan(ktool, *script, "-t", "h100")["variants"]) == 50


@pytest.mark.long
def test_winners_are_never_passed_off_as_another_targets(ktool):
    folder = ktool.folder / "cache"
    for name in ("af", "rc"):
        shutil.copytree(FOLDER / name, folder / name)
    ktool.compile(folder, "-t", "h200,a100")
    assert [(w["target"], w["device"]) for w in ktool.entries("--kind", "winner")] == [("sm_90", "NVIDIA H200")] * 2


@pytest.mark.long
def test_what_this_torch_writes_gives_the_keys_of_its_run(ktool):
    program = """
        import json, no_gpu, torch._inductor.config, triton, triton.language as tl
        from helpers import twice
        @triton.jit
        def double(x, out):
            tl.store(out, twice(tl.load(x)))
        def run(x):
            double[(1,)](x.cumsum(0), out := torch.empty_like(x))
            return out.sin()
        torch._inductor.config.trace.enabled = True
        print(json.dumps([kernel["key"] for kernel in no_gpu.torch_compile(run, 1024)]))
    """
    keys = set(ktool.serve(ktool.write("p.py", program)).json)
    (debug,) = ktool.folder.glob("torch_compile_debug/*/torchinductor/*")
    for trace in (ktool.folder / "inductor", debug / "output_code.py"):
        assert {variant["key"] for variant in plan(ktool, trace, "-t", "sm_90")["variants"]} == keys
    assert len(plan(ktool, debug / "fx_graph_runnable.py", "-t", "sm_90")["variants"]) == len(keys)


def test_a_log_may_be_compressed_or_cut_off_or_have_no_launches(ktool):
    lines = [line for line in LOG.read_bytes().splitlines(keepends=True) if b"fused_rms_norm" in line[:100_000]]
    compiles = b"".join(line for line in lines if json.loads(line)["event_type"] == "compilation")
    logs = {
        "members.bin.ndjson": b"".join(map(gzip.compress, lines)),
        "whole.zst": zstandard.compress(b"".join(lines)),
        "cut.ndjson": b"\xef\xbb\xbf" + b"".join(lines).replace(b"\n", b"\r\n")[:-50],
        "cut.gz": gzip.compress(compiles) + gzip.compress(lines[-1])[:-60],
    }
    for name, data in logs.items():
        (ktool.folder / name).write_bytes(data)
        (trace,) = read_traces(ktool.folder / name)
        assert [kernel.name for kernel in trace.kernels] == ["triton_per_fused__fused_rms_norm_0"]
        assert (bool(trace.notes), bool(trace.obstacle)) == (name.startswith("cut"),) * 2
    assert "TRITON_TRACE_LAUNCH=1" in ktool("autotune", "cut.gz", code=2).err


def test_an_execution_trace_may_be_reformatted_or_cut_off(ktool):
    shutil.copytree(TRACES / "execution_trace_resources", ktool.folder / "t_resources")
    text = EXECUTION.read_text()
    (expected,) = read_traces(EXECUTION)
    for changed in (json.dumps(json.loads(text), indent=4, sort_keys=True), text[: text.rindex('"ctrl_deps"')]):
        (trace,) = read_traces(ktool.write("t.JSON", changed))
        assert trace.calls == expected.calls


@pytest.mark.parametrize(("name", "folder"), [("t.json.gz", "t.json"), ("t.json.gz", "t"), ("u.et", "u")])
def test_an_execution_traces_sources_are_where_torch_puts_them(ktool, name, folder):
    shutil.copytree(TRACES / "execution_trace_resources", ktool.folder / f"{folder}_resources")
    data = EXECUTION.read_bytes()
    (ktool.folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    assert read_traces(ktool.folder / name)[0].calls == read_traces(EXECUTION)[0].calls


def test_an_execution_trace_may_have_an_infinite_float_and_unsigned_tensors(ktool):
    shutil.copytree(TRACES / "execution_trace_resources", ktool.folder / "t_resources")
    trace = json.loads(EXECUTION.read_text(), strict=False)
    trace["nodes"] = [next(node for node in trace["nodes"] if node["name"].startswith("triton_"))]
    inputs = trace["nodes"][0]["inputs"]
    inputs["types"][0], inputs["types"][-2], inputs["values"][-2] = "Tensor(short unsigned int)", "Double", "-inf"
    ((_, arguments),) = read_traces(ktool.write("t.json", json.dumps(trace)))[0].calls
    assert (arguments[0].dtype.torch, arguments[-1]) == ("uint16", -math.inf)


def test_a_log_may_have_an_infinite_float_and_a_launch_that_a_cuda_graph_captured(ktool):
    events = [json.loads(line) for line in LOG.read_text().splitlines() if "fused_rms_norm" in line[:100_000]]
    launch = next(event for event in events if event["event_type"] == "launch")
    launch["extracted_args"]["floor"] = {"type": "float", "value": "-inf"}
    events.append(launch | {"extracted_args": {"_note": "argument extraction skipped during CUDA graph capture"}})
    (log,) = read_traces(ktool.write("log.ndjson", "\n".join(map(json.dumps, events))))
    launches = [each for compilation in log.kernels[0].compilations for each in compilation.launches.values()]
    assert launch_arguments(launches[0])["floor"] == -math.inf


def test_a_folder_gives_every_trace_in_it():
    assert {trace.path for trace in read_traces(TRACES)} == {TRACES, EXECUTION, RUNNABLE, FOLDER}


@pytest.mark.long
def test_an_incomplete_trace_says_what_to_switch_on(ktool):
    def refusal(*arguments):
        result = ktool(*arguments, code=2)
        assert "Traceback" not in result.err
        return result.err

    trace = shutil.copy(EXECUTION, ktool.folder / "trace.json")
    assert "set_extra_resource_collection(True)" in refusal("compile", trace, "-t", "90")
    document = json.loads(EXECUTION.read_text())
    for node in document["nodes"]:
        node["attrs"] = [attribute for attribute in node["attrs"] if attribute["name"] != "kernel_file"]
    trace.write_text(json.dumps(document))
    assert "record_shapes=True" in refusal("compile", trace, "-t", "90")
    assert "no arguments to tune on" in refusal("autotune", FOLDER / "gg")
    assert "no kernel of Inductor's" in refusal("compile", ktool.write("empty/notes.txt", "").parent, "-t", "90")
    assert "execution trace instead" in refusal(
        "compile", ktool.write("chrome.json", '{"traceEvents": []}'), "-t", "90"
    )
    assert "is not Python" in refusal("compile", ktool.write("cut.py", OUTPUT_CODE.read_text()[:6000]), "-t", "90")
    assert "cut off" in refusal("compile", ktool.write("cut.py", RUNNABLE.read_text()[:4000]), "-t", "90")
    assert "Unpack it" in refusal("compile", ktool.write("cache.tgz", ""), "-t", "90")
    assert "needs a GPU" in ktool("autotune", EXECUTION, code=4, CUDA_VISIBLE_DEVICES="").err
    assert not ktool.store.exists()


def test_a_script_that_reads_a_timeline_is_no_timeline(ktool):
    assert read_traces(ktool.write("profile.py", 'events = json.load(file)["traceEvents"]')) == []
    with pytest.raises(InputError, match="timeline"):
        read_traces(ktool.write("profile.json", ' {"traceEvents": []}'))


def test_every_pointer_in_a_logs_ir_has_a_dtype_or_a_reason():
    def argument(kind):
        return example_arguments(Compilation({}, f"tt.func public @k(%x: !tt.ptr<{kind}> {{}}) attributes"), ["x"])["x"]

    known = {"f8E4M3FNUZ": "float8_e4m3fnuz", "f8E5M2FNUZ": "float8_e5m2fnuz", "i1": "bool", "i8": "int8"}
    assert {kind: argument(kind).dtype.torch for kind in known} == known
    with pytest.raises(KtoolError, match="no dtype for `x`"):
        argument("f4E2M1FN")


def test_a_logs_launches_are_tuned_for_each_dtype_of_a_tensor_or_a_descriptor():
    import triton

    from ktool.traces.arguments import made_by_name
    from ktool.traces.tritonparse.calls import autotuned_calls

    @triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 32)], key=["n"])
    @triton.jit
    def kernel(x, table, n, BLOCK: triton.language.constexpr):
        pass

    def tensor(dtype):
        return {"type": "tensor", "dtype": f"torch.{dtype}", "shape": [64, 64], "stride": [64, 1]}

    def launch(x, table, block):
        layout = {"shape": [8, 32], "strides": [64, 1], "block_shape": [8, 16]}
        arguments = {"x": tensor(x), "table": {"type": "TensorDescriptor", "base": tensor(table), **layout}}
        arguments |= {name: {"type": "int", "value": value} for name, value in (("n", 64), ("BLOCK", block))}
        return {"grid": [64 // block], "extracted_args": arguments}

    dtypes = [("float16", "int32"), ("bfloat16", "int32"), ("float16", "int64")]
    calls = list(autotuned_calls(kernel, (launch(*pair, block) for block in (16, 32) for pair in dtypes)))
    made = [made_by_name(arguments, "cpu") for arguments, _ in calls]
    assert [(str(real["x"].dtype)[6:], str(real["table"].base.dtype)[6:]) for real in made] == dtypes
    assert {(grid({"BLOCK": 16}), grid({"BLOCK": 32})) for _, grid in calls} == {((4,), (2,))}
    table = made[0]["table"]
    assert [list(table.shape), list(table.strides), table.block_shape] == [[8, 32], [64, 1], [8, 16]]
    assert (made[0]["x"].any(), table.base.any()) == (True, False)
