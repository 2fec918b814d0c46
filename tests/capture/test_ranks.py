"""Distributed jobs with no GPU: launchers, what ranks tell each other, and each kind of parallelism."""

import json

import pytest
from capturing import JOBS, blocks, plan, script


@pytest.mark.slow
@pytest.mark.compat
def test_every_rank_of_every_node_runs_in_turn_and_gets_what_was_sent(ktool):
    body = """
        import json, torch.distributed as dist
        local = int(os.environ["LOCAL_RANK"])
        torch.cuda.set_device(local)
        dist.init_process_group("nccl")
        rank, heard = dist.get_rank(), [None]
        settings = [{"block": 16} if rank == 3 else None]
        dist.broadcast_object_list(settings, src=3)
        length, total = torch.tensor([7 if rank == 0 else 0], device="cuda"), torch.ones(1, device="cuda")
        dist.broadcast(length, 0)
        dist.all_reduce(total)
        pair, _ = dist.new_subgroups(2)
        dist.scatter_object_list(heard, [rank, -rank] if local == 0 else None, group=pair, group_src=0)
        launch(settings[0]["block"] << rank)
        assert total.device == torch.device("cuda", local) and dist.get_backend() == "nccl"
        node = int(os.environ["GROUP_RANK"])
        seen = [rank, node, local, torch.cuda.device_count(), int(length), int(total), heard[0]]
        sys.stdout.write(f"seen {json.dumps(seen)}\\n")
    """
    # Nothing listens on that port, and no second node is ever started.
    launcher = "torchrun --nnodes 2 --node-rank 1 --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 1"
    result = plan(ktool, "-c", f"{launcher} {script(ktool, body)}", "-j", "1")
    assert (blocks(result), result.json["warnings"]) == ([16, 32, 64, 128], [])
    seen = sorted(json.loads(line[5:]) for line in result.err.splitlines() if line.startswith("seen "))
    assert seen == [[0, 0, 0, 2, 7, 4, 0], [1, 0, 1, 2, 7, 4, 0], [2, 1, 0, 2, 7, 4, 2], [3, 1, 1, 2, 7, 4, -2]]


@pytest.mark.long
def test_the_ninth_rank_of_a_node_can_use_torch_compile(ktool):
    body = """
        if os.environ["RANK"] == "8":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            torch.compile(lambda x: x.sin() + 1)(torch.ones(64, device="cuda"))
    """
    result = plan(ktool, "-c", f"torchrun --nproc-per-node 9 {script(ktool, body)}")
    assert {variant["kernel"] for variant in result.json["variants"]} == {"triton_poi_fused_add_sin_0"}
    (warning,) = result.json["warnings"]
    assert "the ranks beyond those are given LOCAL_RANK modulo 8" in warning


def test_a_rank_whose_sender_is_not_there_goes_on_with_a_warning(ktool):
    body = """
        torch.distributed.init_process_group("nccl")
        torch.distributed.broadcast_object_list(settings := [16])
        launch(settings[0])
    """
    result = plan(ktool, script(ktool, body), RANK=1, WORLD_SIZE=2)
    assert blocks(result) == [16]
    assert "s.py:6: rank 0 is not there to send this" in result.json["warnings"][0]


@pytest.mark.slow
def test_a_rank_that_fails_is_named_and_keep_going_runs_the_others(ktool):
    body = """
        torch.distributed.init_process_group("nccl")
        launch(16 << torch.distributed.get_rank())
        assert torch.distributed.get_rank()
    """
    result = plan(ktool, "-c", f"torchrun --nproc-per-node 2 {script(ktool, body)}", "-j", "1", "--keep-going", code=1)
    assert blocks(result) == [16, 32]
    assert "raised AssertionError (at " in result.json["errors"][0]
    assert "s.py:7)" in result.json["errors"][0]


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "words"),
    [("tensor", ["sin", "cos"]), ("pipeline", ["sin", "cos", "tanh_backward"]), ("fsdp", ["sin", "cos"])],
)
@pytest.mark.parametrize("tensors", ["cpu", "meta"])
def test_each_kind_of_parallelism_gives_forward_and_backward_kernels(ktool, kind, words, tensors):
    command = f"torchrun --nproc-per-node 2 {JOBS / 'parallel.py'} {kind}"
    result = plan(ktool, "-c", command, "--tensors", tensors).json
    names = " ".join(variant["kernel"] for variant in result["variants"])
    assert ([word for word in words if word not in names], result["warnings"]) == ([], [])
    assert not (ktool.folder / "checkpoint").exists()


@pytest.mark.slow
@pytest.mark.compat
def test_ddp_takes_several_steps_with_tensors_that_have_no_memory(ktool):
    body = """
        torch.distributed.init_process_group("nccl")
        for options in {}, {"static_graph": True}, {"find_unused_parameters": True}:
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).cuda(), [0], **options)
            for _ in range(4):
                model(torch.randn(2, 8)).sum().backward()
        launch(16)
    """
    assert blocks(plan(ktool, script(ktool, body), "--tensors", "meta", RANK=0, WORLD_SIZE=2)) == [16]


@pytest.mark.slow
@pytest.mark.compat
def test_fsdp2_initialises_its_shards_before_anything_is_compiled(ktool):
    body = """
        from torch.distributed.fsdp import fully_shard
        torch.distributed.init_process_group("nccl")
        model = fully_shard(torch.nn.Linear(8, 8, device="meta")).to_empty(device="cuda")
        model.reset_parameters()
        model(torch.randn(2, 8, device="cuda")).sum().backward()
        torch.optim.AdamW(model.parameters()).step()
        launch(model.weight.to_local().numel())
    """
    assert blocks(plan(ktool, script(ktool, body), RANK=0, WORLD_SIZE=2)) == [32]


@pytest.mark.long
def test_accelerate_launch(ktool):
    pytest.importorskip("accelerate")
    body = """
        from accelerate import Accelerator
        accelerator = Accelerator(mixed_precision="bf16")
        model = torch.nn.Linear(8, 8)
        loader = torch.utils.data.DataLoader(torch.randn(16, 8), batch_size=4, shuffle=True)
        model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
        for batch in loader:
            accelerator.backward(model(batch).sum())
            optimizer.step()
        assert len(accelerator.gather(batch)) == 8
        launch(16 << accelerator.process_index)
        accelerator.save_state("state")
    """
    assert blocks(plan(ktool, "-c", f"accelerate launch --multi_gpu --num_processes 2 {script(ktool, body)}")) == [
        16,
        32,
    ]
    assert not (ktool.folder / "state").exists()


@pytest.mark.parametrize(
    ("steps", "flags"),
    [
        pytest.param(1, [], marks=pytest.mark.slow),
        pytest.param(600_000, ["--stop-when-idle", "1s"], marks=pytest.mark.long),
    ],
)
def test_a_rank_0_that_starts_the_others_and_never_waits_loses_none(ktool, steps, flags):
    """As Lightning does. Each step has a broadcast, so a late rank catches up with a sender that has been stopped."""
    body = f"""
        import subprocess, torch.distributed as dist
        rank = int(os.environ.get("LOCAL_RANK", 0))
        if rank == 0:
            subprocess.Popen([sys.executable, __file__], env=os.environ | {{"LOCAL_RANK": "1"}})
        dist.init_process_group("nccl", rank=rank, world_size=2)
        if rank == 0:
            time.sleep(5)
            open("prepared", "w").close()
        dist.new_group(backend="gloo").monitored_barrier()
        assert os.path.exists("prepared")
        for step in range({steps}):
            dist.broadcast(torch.ones(1, dtype=torch.int64, device="cuda"), 0)
            launch(16 << rank)
            time.sleep(0.1 * (rank == 0))
    """
    result = plan(ktool, script(ktool, body), "-j", "1", *flags)
    assert (blocks(result), result.json["warnings"]) == ([16, 32], [])


FORKED_RANKS = """
        import torch.distributed as dist
        def start(work, *args):
            torch.multiprocessing.start_processes(work, args, nprocs=2, start_method="fork")
"""


def test_a_second_job_gets_its_own_messages_and_a_rank_with_no_launch_is_named(ktool):
    body = """
        def work(rank, block):
            dist.init_process_group("nccl", rank=rank, world_size=2)
            time.sleep(0.5 * (rank == 0))
            dist.broadcast_object_list(heard := [block * (rank == 0)])
            rank and launch(heard[0])
        for block in (16, 128):
            start(work, block)
    """
    result = plan(ktool, script(ktool, FORKED_RANKS + body))
    assert blocks(result) == [16, 128]
    assert "rank 0 of s.py launched no kernel, though others did" in result.json["warnings"][0]


@pytest.mark.slow
def test_a_rank_that_fails_after_another_was_stopped_is_a_failure(ktool):
    body = """
        def work(rank):
            dist.init_process_group("nccl", rank=rank, world_size=2)
            rank or launch(16)
            time.sleep(4 if rank else 600)
            sys.exit(1)
        start(work)
    """
    result = plan(ktool, script(ktool, FORKED_RANKS + body), "--stop-when-idle", "1s", code=1)
    assert "ProcessExitedException" in result.json["errors"][0]
    assert result.json["warnings"] == []  # Rank 1 launched nothing because it failed, and not because it resumed.
