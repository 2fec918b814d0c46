"""`torchrun`, made to start every rank of a job on this machine, whichever node it was told to be."""

import dataclasses
import functools
import socket
import uuid
from collections.abc import Callable
from typing import Any

from ktool.compat.imports import when_imported
from ktool.compat.patching import wrap

_TRACEABLE_GPUS = 8  # With no driver, torch fails an assertion on a fake tensor of any later one.
_TOO_MANY = (
    f"with no GPU, torch can trace for only {_TRACEABLE_GPUS} GPUs of a node, so the ranks beyond those are given "
    f"LOCAL_RANK modulo {_TRACEABLE_GPUS}. Their graphs are not built, nor is a kernel that depends on that number"
)


def start_all_nodes_here(warn: Callable[[str], None]) -> None:
    when_imported("torch.distributed.launcher.api", functools.partial(_adapt, warn=warn))


def _adapt(api: Any, warn: Callable[[str], None]) -> None:
    from torch.distributed.elastic.agent.server import local_elastic_agent

    layout: dict[str, int] = {}

    @wrap(api, "launch_agent")
    def launch(original: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        """The job's own rendezvous is never contacted. An elastic job is taken at its full size."""
        layout.update(nodes=config.max_nodes, each=config.nproc_per_node)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        alone = dataclasses.replace(
            config,
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=config.nproc_per_node * config.max_nodes,
            run_id=uuid.uuid4().hex,
            rdzv_backend="static",
            rdzv_endpoint=f"127.0.0.1:{port}",
            rdzv_configs={"rank": 0},
            max_restarts=0,
            local_addr=None,
        )
        alone.numa_options = None
        return original(alone, *args, **kwargs)

    @wrap(local_elastic_agent, "start_processes")
    def place_on_nodes(original: Any, *args: Any, envs: dict[int, dict[str, str]], **kwargs: Any) -> Any:
        for rank, variables in envs.items():
            node, local_rank = divmod(rank, layout["each"])
            variables |= {"GROUP_RANK": str(node), "GROUP_WORLD_SIZE": str(layout["nodes"])}
            variables["LOCAL_WORLD_SIZE"] = str(layout["each"])
            if variables["LOCAL_RANK"] == str(rank):  # Under --virtual-local-rank it is 0 for all.
                variables["LOCAL_RANK"] = str(local_rank % _TRACEABLE_GPUS)
                if rank == local_rank == _TRACEABLE_GPUS:
                    warn(_TOO_MANY)
        return original(*args, envs=envs, **kwargs)
