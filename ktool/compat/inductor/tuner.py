"""Inductor's `CachingAutotuner`, which holds one kernel module's configs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ktool.compat.imports import INDUCTOR_TUNER
from ktool.compat.inductor.compile_pool import gpu_model
from ktool.compat.jit.intercepting import request_made_by
from ktool.compat.jit.requests import Request
from ktool.compat.values import live, plain_values
from ktool.model.dtypes import dtype_called
from ktool.model.gpus import Gpu
from ktool.model.targets import target_name
from ktool.model.variants import Config

CACHING_AUTOTUNER = f"{INDUCTOR_TUNER}:CachingAutotuner"
_MOST_REGISTERS = 255  # of a thread


@dataclass(frozen=True)
class InductorTuner:
    """What the rest of ktool may ask of one. Two are equal if they stand for the same object."""

    stock: Any

    @property
    def function(self) -> Any:
        return self.stock.fn

    @property
    def name(self) -> str:
        return str(self.stock.fn.__name__)

    @property
    def module_text(self) -> str:
        return Path(self.stock.filename or self.stock.fn.fn.__code__.co_filename).read_text()  # a template has no name

    @property
    def configs(self) -> list[Any]:
        return list(self.stock.configs)

    @property
    def size_hints(self) -> dict[str, Any]:
        return dict(self.stock.size_hints or {})

    @property
    def gpu(self) -> Gpu:
        device = self.stock.device_props
        return Gpu(target_name(device.cc), gpu_model(device.index), device.multi_processor_count)

    @property
    def specialisation(self) -> dict[str, Any]:
        """Its constants, and the dtype of each tensor, as a tuning key spells them."""
        meta = self.stock.triton_meta
        pointers = {name: dtype_called(kind[1:]) for name, kind in meta["signature"].items() if kind.startswith("*")}
        return plain_values(meta["constants"]) | {name: dtype.torch for name, dtype in pointers.items() if dtype}

    @property
    def zeroed_arguments(self) -> tuple[str, ...]:
        return tuple(self.stock.reset_to_zero_arg_names)

    @property
    def is_for_gpu(self) -> bool:
        return self.stock.device_props.type in ("cuda", "hip") and self.stock.filename is not None

    @property
    def is_in_a_graph(self) -> bool:
        """False if Inductor has made it just to time a fusion."""
        return self.name != "triton_"

    @property
    def is_users_kernel(self) -> bool:
        return bool(self.stock.custom_kernel)

    @property
    def makes_descriptors_on_the_host(self) -> bool:
        """Its launcher then turns some tensors into descriptors, as under ENABLE_HOST_SIDE_TMA=1."""
        return bool(self.stock.inductor_meta.get("host_tma_descriptor_args"))

    @property
    def descends(self) -> bool:
        """Whether coordinate descent goes on from the best listed config."""
        is_exempt = self.stock.heuristic_type.name in ("TEMPLATE", "USER_AUTOTUNE", "FIXED")
        return bool(self.stock.inductor_meta.get("coordinate_descent_tuning")) and not is_exempt

    @property
    def halved_configs(self) -> list[Any]:
        """Those that Inductor may add to a large reduction, once it has seen how many registers the others need."""
        stock, device = self.stock, self.stock.device_props
        is_scaled = stock.heuristic_type.name == "REDUCTION" and stock.inductor_meta.get("dynamic_scale_rblock", True)
        halved = []
        for values in map(config_values, self.configs) if is_scaled and not stock.deterministic_mode else ():
            blocks = {name: size for name, size in values.items() if name.startswith("R")}
            registers = _MOST_REGISTERS * (device.warp_size or 32) * values["num_warps"]
            resident = max((device.regs_per_multiprocessor or 0) // registers, 1) * device.multi_processor_count
            if math.prod(blocks.values()) > 64 and self.size_hints["x"] > resident * values.get("XBLOCK", 1):
                largest = max(blocks, key=blocks.__getitem__)
                halved.append(live_config(values | {largest: blocks[largest] // 2}, ()))
        return halved

    @property
    def cached_config(self) -> Config | None:
        """The winner that Inductor has found in its own cache."""
        is_hit = (self.stock.autotune_cache_info or {}).get("autotune_cache_state") == "hit"
        is_final = getattr(self.stock.configs[0], "found_by_coordesc", False) or not self.descends
        return config_values(self.stock.configs[0]) if is_hit and is_final else None

    def request_for(self, config: Any) -> Request:
        if self.stock.fn.fn is None:  # it came from a compile worker
            self.stock.fn = self.stock._reload_kernel().fn
        return request_made_by(lambda: self.stock._precompile_config(config))

    def named_arguments(self, args: Sequence[Any]) -> dict[str, Any]:
        names = [parameter.name for parameter in self.stock.fn.params if not parameter.is_constexpr]
        return dict(zip(names, args, strict=False)) | dict(self.stock.triton_meta["constants"])

    def grid_for(self, config: Any, args: Sequence[Any]) -> tuple[int, ...]:
        return tuple(map(int, self.stock._interpret_args_grid(tuple(args), config)[1]))


def config_values(config: Any) -> Config:
    from torch._inductor.runtime.triton_heuristics import config_to_dict

    return plain_values(config_to_dict(config))


def live_config(values: Mapping[str, Any], own: Sequence[Any]) -> Any:
    """One of `own` if it can be. Coordinate descent and the scaling of reductions find others."""
    from torch._inductor.runtime.triton_heuristics import config_from_dict

    listed = (config for config in own if config_values(config) == values)
    return next(listed, None) or config_from_dict({name: live(value) for name, value in values.items()})
