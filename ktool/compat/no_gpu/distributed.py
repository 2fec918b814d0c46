"""`torch.distributed` for one rank of a job whose other ranks run at other times, and with no GPU."""

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ktool.compat.imports import when_imported
from ktool.compat.no_gpu.collectives import Mailbox, Messages, pretend_to_communicate, replace
from ktool.compat.no_gpu.launchers import start_all_nodes_here
from ktool.compat.no_gpu.tensor_marks import map_tensors, without_cuda_mode
from ktool.compat.no_gpu.torch_cuda import allow_fake_cuda_tensors, answer_with, note_device
from ktool.compat.patching import wrap

_FAKE = "fake"


def pretend_to_be_distributed(mailbox: Mailbox, warn: Callable[[str], None]) -> None:
    if not dist.is_available():
        return
    start_all_nodes_here(warn)
    _use_fake_groups(messages := Messages(mailbox, warn))
    pretend_to_communicate(messages)
    _adapt_ddp(torch.nn.parallel.distributed, warn)
    when_imported("torch.distributed.tensor._random", _draw_random_numbers_locally)
    # DTensor works out the shape of each result on fake tensors, also outside torch.compile.
    when_imported("torch.distributed.tensor._sharding_prop", lambda module: allow_fake_cuda_tensors())


def _use_fake_groups(messages: Messages) -> None:
    """No rank ever opens a connection, so a job's real addresses are never contacted."""
    asked = ["nccl"]

    @replace("init_process_group")
    def start(
        original: Any,
        backend: Any = None,
        init_method: Any = None,
        timeout: Any = None,
        world_size: int = -1,
        rank: int = -1,
        *args: Any,
        device_id: Any = None,
        **kwargs: Any,
    ) -> None:
        import torch.testing._internal.distributed.fake_pg  # noqa: F401  This registers the backend.

        asked[0] = backend or "nccl"
        note_device(device_id)
        world_size = int(os.environ.get("WORLD_SIZE", 1)) if world_size < 0 else world_size
        rank = int(os.environ.get("RANK", 0)) if rank < 0 else rank
        messages.join(rank)
        original(_FAKE, store=dist.HashStore(), rank=rank, world_size=world_size)

    @replace("_new_group_with_tag")
    def start_group(original: Any, ranks: Any = None, timeout: Any = None, *args: Any, **kwargs: Any) -> Any:
        kept = {name: kwargs[name] for name in ("pg_tag", "use_local_synchronization", "group_desc") if name in kwargs}
        return original(ranks, timeout, _FAKE, **kept)

    @wrap(dist, "get_backend")
    def name_backend(original: Any, *args: Any, **kwargs: Any) -> Any:
        original(*args, **kwargs)
        return asked[0]


def _adapt_ddp(module: Any, warn: Callable[[str], None]) -> None:
    ddp = module.DistributedDataParallel
    module._verify_param_shape_across_processes = lambda *args, **kwargs: None
    # Hooks only change how gradients travel.
    hooks = ["register_comm_hook", "_register_builtin_comm_hook", "_passing_sync_batchnorm_handle"]
    answer_with(ddp, dict.fromkeys(hooks, lambda: None))

    @wrap(ddp, "__init__")
    def create(
        original: Any, self: Any, module: Any, device_ids: Any = None, output_device: Any = None, *a: Any, **kw: Any
    ) -> None:
        """To torch's own code the parameters are on the CPU, where DDP takes no devices."""
        original(self, module, None, None, *a, **kw)
        self._ktool_moves_inputs = bool(device_ids)
        if hasattr(self, "reducer"):
            dist._register_comm_hook(self.reducer, None, _keep_gradients)
        with without_cuda_mode():
            if any(parameter.is_meta for parameter in module.parameters()):
                # Ranks agree on the new order of the buckets through a tensor on the parameters' device.
                answer_with(dist.Reducer, {"_rebuild_buckets": lambda: False})

    @wrap(ddp, "_pre_forward")
    def move_inputs(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        inputs = original(self, *args, **kwargs)
        return map_tensors(torch.Tensor.cuda, inputs) if self._ktool_moves_inputs else inputs

    @wrap(torch.nn.DataParallel, "forward")
    def run_on_one_device(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(self.device_ids) > 1:
            warn("DataParallel gives the whole batch to one GPU here, so the real shares may want other kernels")
        args, kwargs = map_tensors(torch.Tensor.cuda, (args, kwargs))
        return self.module(*args, **kwargs)

    @wrap(torch.nn.SyncBatchNorm, "__init__")
    def create_batch_norm(original: Any, /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        warn("SyncBatchNorm runs as BatchNorm, so a compiled model that has it may want other kernels on the GPU")

    torch.nn.SyncBatchNorm.forward = torch.nn.modules.batchnorm._BatchNorm.forward


def _keep_gradients(state: Any, bucket: Any) -> Any:
    """The fake group's futures hold no result, and DDP's reducer insists on one."""
    future = torch.futures.Future()
    future.set_result(bucket.buffer())
    return future


def _draw_random_numbers_locally(random: Any) -> None:
    """DTensor would otherwise share out the offsets of CUDA's generator."""
    random.is_rng_supported_mesh = lambda mesh: False
    random.manual_seed = lambda seed, device_mesh: torch.manual_seed(seed)
