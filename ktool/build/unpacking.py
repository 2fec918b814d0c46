"""Unpacking a variant in the process that compiles it. Every compiler's start waits for these imports."""

import contextlib
import pickle
from collections.abc import Iterator

from ktool.build.plans import CompileTask
from ktool.compat.jit import binaries
from ktool.compat.jit.intercepting import request_made_by
from ktool.compat.jit.requests import Request
from ktool.compat.no_gpu.driver import gpu_target
from ktool.compat.source import library_state


@contextlib.contextmanager
def unpacked(task: CompileTask) -> Iterator[Request]:
    """Inside the block, torch and Triton are as the script had set them."""
    source, options, state = pickle.loads(task.payload)
    with library_state.in_place(state):
        options = binaries.with_own_libraries(options, task.triton_folder)
        yield request_made_by(lambda: binaries.compile_source(source, gpu_target(task.target), options))
