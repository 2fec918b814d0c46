"""The environment variables that Triton's compiler reads. This imports neither torch nor Triton."""

import re

_SETTING = re.compile(r"(TRITON|LLVM|MLIR|AMDGCN|NVPTX|PTXAS|DISABLE_(PTXAS|LLVM|MMA|FAST))_.*|USE_IR_LOC")
# These say where things are on one machine, and change no binary.
_LOCAL = re.compile(r"TRITON_(CACHE_\w+|HOME|DUMP_DIR|REMOTE_CACHE_BACKEND|LIB(CUDA|HIP)_PATH|TRACE\w*|INTERPRET)")


def is_compiler_setting(name: str) -> bool:
    return bool(_SETTING.fullmatch(name) and not _LOCAL.fullmatch(name))
