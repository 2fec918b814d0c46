"""What a captured program is told about its GPU, and the values and operators that capture makes up."""

import json

import pytest
from capturing import blocks, plan, script
from conftest import DATA, H100, PROGRAMS

REFUSED = {"GreenContext", "CUDAPluggableAllocator", "change_current_allocator", "current_blas_handle"}
REFUSED |= {"caching_allocator_alloc", "caching_allocator_delete"}
REFUSED_IN_NEWER = {"current_solver_handle", "execute_on_streams", "export_dot", "export_graph_data"}
REFUSED_IN_NEWER |= {"LocalizedAllocator", "HostMemPool"}


@pytest.mark.compat
def test_each_public_name_of_torch_cuda_answers_as_the_target_would_or_is_refused(ktool):
    (line,) = (
        line for line in plan(ktool, PROGRAMS / "cuda_names.py").err.splitlines() if line.startswith("outcomes ")
    )
    outcomes, properties = json.loads(line.removeprefix("outcomes "))
    raised = {name: outcome for name, outcome in outcomes.items() if outcome.startswith("raised")}
    assert raised == {name: f"raised KtoolError: {name} needs a real GPU" for name in raised}
    assert {name.rpartition(".")[2] for name in raised} - REFUSED_IN_NEWER == REFUSED
    assert len(outcomes) > 110
    expected = {"get_device_name": repr(H100), "get_device_capability": "(9, 0)", "is_tf32_supported": "True"}
    expected |= {"clock_rate": "1980", "mem_get_info": repr((80 << 30, 80 << 30)), "get_arch_list": "['sm_90']"}
    assert {name: outcomes[f"torch.cuda.{name}"] for name in expected} == expected
    assert (properties["clock_rate"], properties["memory_bus_width"]) == (1_980_000, 5120)


def test_a_refusal_names_its_line(ktool):
    error = plan(ktool, script(ktool, "torch.cuda.current_blas_handle()"), code=1).json["errors"][0]
    assert "torch.cuda.current_blas_handle needs a real GPU (at " in error
    assert "s.py:5)" in error


@pytest.mark.compat
def test_streams_typed_tensors_and_benchmarks(ktool):
    body = """
        import triton.testing
        stream = torch.Stream(torch.device("cuda"))
        torch.Event("cuda").record(stream)
        assert isinstance(stream, torch.Stream) and isinstance(torch.cuda.current_stream(), torch.Stream)
        for kind in "Stream", "Event":
            ours, stock = getattr(torch.cuda, kind)(), getattr(torch._C, f"_Cuda{kind}Base")
            assert [n for n in dir(stock) if n[0] != "_" and "ipc" not in n and not hasattr(ours, n)] == []
        half = torch.ones(2).type(torch.cuda.HalfTensor)
        assert isinstance(half, torch.cuda.HalfTensor) and torch.cuda.LongTensor([1]).is_cuda
        assert not isinstance(half.cpu(), torch.cuda.HalfTensor)
        assert half.type() == "torch.cuda.HalfTensor" and torch.cuda.FloatTensor([1], device="cuda").is_cuda
        assert torch.nn.DataParallel(torch.nn.Linear(2, 2).cuda())(torch.ones(2)).is_cuda
        torch.cuda.manual_seed(torch.tensor(3).numpy()[()]), torch.cuda.streams.Stream(), torch.cuda.graphs.CUDAGraph()
        torch.set_default_tensor_type(torch.cuda.HalfTensor)
        assert isinstance(torch.ones(1), torch.cuda.HalfTensor)
        torch.set_default_tensor_type(torch.FloatTensor)
        calls = []
        assert len(triton.testing.do_bench(lambda: calls.append(launch(16)), quantiles=[0.5, 0.2, 0.8])) == 3
        assert triton.testing.do_bench_cudagraph(lambda: calls.append(launch(32))) > 0
        assert len(calls) == 2 and round(triton.testing.get_dram_gbps()) == 3352
    """
    assert blocks(plan(ktool, script(ktool, body))) == [16, 32]


@pytest.mark.compat
def test_what_a_skipped_kernel_leaves_is_plausible_and_a_branch_on_it_is_named(ktool):
    body = """
        state = torch.get_rng_state()
        x, out = torch.ones(64, 64, requires_grad=True).cuda(), torch.empty(64, 64, device="cuda")
        tuned.plain_scale[(1,)](x, out, 64, 64, BLOCK=16)
        assert torch.equal(state, torch.get_rng_state()) and (x.expand_as(out) == 1).all()
        assert 0.9 < out.std().item() < 1.1 and out.log().isfinite().all() and out.log().sum().item() == 1
        torch.nn.functional.binary_cross_entropy(out * x, x.detach()).backward()
        right = (out.argmax(1) == 0).sum().item()
        if out.max() > 1:
            print("a branch")
        routes, weight = torch.full((64,), -1.0, device="cuda"), torch.nn.Linear(64, 64, device="cuda").weight
        tuned.plain_scale[(1,)](weight, routes, 64, 64, BLOCK=16)
        assert weight.abs().max() < 0.2
        routes.unique()
    """
    warnings = plan(ktool, script(ktool, body)).json["warnings"]
    assert [warning.partition("s.py:")[2][:2] for warning in warnings] == ["12", "17"]
    assert "the program goes by a value that a skipped kernel would have computed" in warnings[0]


@pytest.mark.slow
@pytest.mark.compat
@pytest.mark.parametrize("tensors", ["cpu", "meta"])
def test_what_scripts_do_with_tensors_holds_in_each_mode(ktool, tensors):
    assert "all held" in plan(ktool, PROGRAMS / "everyday_tensors.py", "--tensors", tensors).err


@pytest.mark.slow
def test_a_branch_on_a_tensor_with_no_memory_is_named_and_such_a_tensor_is_not_saved(ktool):
    pytest.importorskip("safetensors")
    body = """
        from safetensors.torch import load_file, save_file
        x = torch.randn(8, device="cuda")
        launch(16 if (x > 0).any() else 32)
        save_file({"x": x, "steps": torch.arange(3)}, "model.safetensors")
        assert list(load_file("model.safetensors")) == ["steps"]
    """
    (warning,) = plan(ktool, script(ktool, body), "--tensors", "meta").json["warnings"]
    assert "s.py:7: the program goes by a value" in warning


def test_a_made_up_count_is_named_once_a_launch_may_have_gone_by_it(ktool):
    body = """
        count = torch.zeros(1, dtype=torch.int32, device="cuda")
        tuned.plain_scale[(1,)](torch.ones(1, device="cuda"), count, 1, 1, BLOCK=16)
        launch(32 << count.item())
    """
    (warning,) = plan(ktool, script(ktool, body)).json["warnings"]
    assert "s.py:7: the program goes by a value" in warning


@pytest.mark.parametrize("tensors", ["cpu", pytest.param("meta", marks=pytest.mark.slow)])
def test_an_operator_that_only_cuda_has_gives_its_fakes_result_or_is_skipped(ktool, tensors):
    """To the dispatcher, these are what a C++ extension registers: a CUDA kernel that Python never sees."""
    body = """
        library = torch.library.Library("native", "DEF")
        library.define("widen(Tensor x) -> Tensor")
        library.define("scale_(Tensor(a!) x) -> ()")
        for name in ("widen", "scale_"):
            library.m.impl(name, "CUDA", lambda x: 1 / 0, False)
        torch.library.register_fake("native::widen", lambda x: x.new_empty(len(x) * 2))
        torch.library.register_autograd("native::widen", lambda ctx, grad: (launch(64), grad[:16])[1])
        wide = torch.ops.native.widen(torch.ones(16, device="cuda", requires_grad=True))
        torch.ops.native.scale_(wide.detach())
        assert wide.is_cuda
        launch(len(wide))
        wide.sum().backward()
    """
    result = plan(ktool, script(ktool, body), "--tensors", tensors)
    assert blocks(result) == [32, 64]
    (warning,) = result.json["warnings"]
    assert all(name in warning for name in ("native::widen", "native::scale_"))


@pytest.mark.slow
def test_an_operator_may_get_its_fake_after_its_kernel_as_in_the_engines(ktool):
    body = """
        library = torch.library.Library("engine", "FRAGMENT")
        library.define("widen(Tensor x) -> Tensor")
        library.impl("widen", lambda x: (launch(64), x.repeat(2))[1], "CUDA")
        library._register_fake("widen", lambda x: x.new_empty(len(x) * 2))
        launch(len(torch.ops.engine.widen(torch.ones(16, device="cuda"))))
    """
    assert blocks(plan(ktool, script(ktool, body), "--tensors", "meta")) == [32, 64]


@pytest.mark.slow
@pytest.mark.recorded_keys
def test_attention_takes_the_backends_and_the_layouts_that_a_gpu_took(ktool):
    printed = plan(ktool, PROGRAMS / "attention_grid.py", target="h200", code=1).err  # It launches no kernel.
    (line,) = (line for line in printed.splitlines() if line.startswith("attention "))
    assert json.loads(line.removeprefix("attention ")) == json.loads((DATA / "attention_grid.json").read_text())


@pytest.mark.slow
@pytest.mark.compat
def test_a_graphs_constants_and_convolutions_are_as_on_a_gpu_even_if_torch_imports_dynamo_first(ktool):
    body = """
        @torch.compile(fullgraph=True)
        def traced(x, weight):
            made = torch.tensor(2.0) + 1, torch.tensor([1, 2]), torch.tensor(2.0, device="cuda") + 1, x.new_tensor(1)
            return x.sin(), [tensor.device.type for tensor in made], torch.conv2d(x, weight).stride()
        x = torch.ones(2, 8, 4, 4, device="cuda", dtype=torch.bfloat16).to(memory_format=torch.channels_last)
        assert traced(x, x[..., :1, :1])[1:] == (["cpu", "cpu", "cuda", "cuda"], (32, 1, 8, 2))
    """
    assert plan(ktool, script(ktool, body), TORCH_LOGS="torch._dynamo.guards").json["variants"]


@pytest.mark.long
def test_attention_with_a_permuted_bias_takes_the_unfused_path(ktool):
    """Every fused backend wants the mask's last stride to be 1: see sdp_utils_cpp.h in torch's headers."""
    body = """
        q = torch.randn(2, 4, 16, 64, device="cuda", dtype=torch.bfloat16)
        bias = torch.randn(1, 16, 16, 4, device="cuda", dtype=torch.bfloat16).permute(0, 3, 1, 2)
        attend = torch.compile(lambda q, bias: torch.nn.functional.scaled_dot_product_attention(q, q, q, bias).sin())
        attend(q, bias.contiguous() if sys.argv[1:] else bias)
    """
    for arguments, is_unfused in (([], True), (["contiguous"], False)):
        variants = plan(ktool, script(ktool, body), "--", *arguments).json["variants"]
        assert any("softmax" in variant["kernel"] for variant in variants) == is_unfused


@pytest.mark.long
def test_a_profiled_capturable_step_and_a_compiled_operator_with_no_fake(ktool):
    body = """
        layer = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).cuda()
        x, optimizer = torch.randn(4, 8, 32, device="cuda"), torch.optim.Adam(layer.parameters(), capturable=True)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            layer(x).sum().backward()
            optimizer.step()
        layer.eval()
        with torch.inference_mode():
            torch.compile(lambda x: layer(x).sin())(x)
    """
    (kernel,) = {variant["kernel"] for variant in plan(ktool, script(ktool, body)).json["variants"]}
    assert "sin" in kernel
