"""Saving and loading tensors that only say they are on a GPU."""

from typing import Any

import torch
import torch.distributed as dist

from ktool.compat.imports import SAFETENSORS, when_imported
from ktool.compat.no_gpu.tensor_marks import map_tensors, without_cuda_mode
from ktool.compat.patching import wrap


def adapt_checkpoints() -> None:
    @wrap(torch, "save")
    def save(original: Any, *args: Any, **kwargs: Any) -> Any:
        with without_cuda_mode():
            return original(*args, **kwargs)

    @wrap(torch, "load")
    def load(original: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        loaded = original(f, "cpu", *args, **kwargs)
        if isinstance(map_location, str | torch.device) and torch.device(map_location).type == "cuda":
            return map_tensors(torch.Tensor.cuda, loaded)
        return loaded

    when_imported(SAFETENSORS, _adapt_safetensors)
    when_imported("torch.distributed.checkpoint.state_dict_saver", _adapt_sharded_saves)
    when_imported("torch.distributed.checkpoint.state_dict_loader", _adapt_sharded_loads)


def _adapt_safetensors(safetensors: Any) -> None:
    @wrap(safetensors, "save")
    @wrap(safetensors, "save_file")
    def save(original: Any, tensors: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Its format has no way to store a tensor that has no memory."""
        with without_cuda_mode():
            real = {name: tensor for name, tensor in tensors.items() if not tensor.is_meta}
        return original(real, *args, **kwargs)


_unwritten: set[str] = set()


def _adapt_sharded_saves(saver: Any) -> None:
    @wrap(saver, "_save_state_dict")
    def save(original: Any, state_dict: Any, storage_writer: Any, *args: Any, **kwargs: Any) -> Any:
        """A sharded checkpoint takes every rank at once, and ranks run in turn. So none is written."""
        if not dist.is_initialized() or dist.get_world_size() == 1:
            # Its writer would otherwise copy from the GPU on a stream of its own.
            vars(storage_writer)["per_thread_copy_ahead"] = 0
            return original(state_dict, storage_writer, *args, **kwargs)
        _unwritten.add(str(getattr(storage_writer, "checkpoint_id", "")))
        return torch.distributed.checkpoint.Metadata({})


def _adapt_sharded_loads(loader: Any) -> None:
    @wrap(loader, "_load_state_dict")
    def load(original: Any, state_dict: Any, storage_reader: Any, *args: Any, **kwargs: Any) -> None:
        if str(getattr(storage_reader, "checkpoint_id", None)) not in _unwritten:
            original(state_dict, storage_reader, *args, **kwargs | {"no_dist": True})
