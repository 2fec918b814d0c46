"""Triton's compiler in three parts, so that a caller can skip what it has seen before.

The stages are the backend's own, called as `triton.compile` calls them. Nothing is written to a file in between.
"""

import dataclasses
import json
import math
import re
import tempfile
from typing import Any

import triton
from triton._C import libtriton
from triton._C.libtriton import ir
from triton.compiler import code_generator  # noqa: F401  Triton would import it during the first compile.

from ktool.base.digests import digest
from ktool.compat.jit.binaries import KEPT, as_bytes
from ktool.compat.jit.requests import Request
from ktool.compat.versions import untested_version

# The metadata that Triton copies from a module once its memory is allocated: the attribute, and its default.
_ALLOCATED = {
    "shared": ("ttg.shared", 0),
    "tmem_size": ("ttg.tensor_memory_size", 0),
    "global_scratch_size": ("ttg.global_scratch_memory_size", 0),
    "global_scratch_align": ("ttg.global_scratch_memory_alignment", 1),
    "profile_scratch_size": ("ttg.profile_scratch_memory_size", 0),
    "profile_scratch_align": ("ttg.profile_scratch_memory_alignment", 1),
}
_BUFFER = re.compile(r"ttg\.local_alloc .*-> !ttg\.memdesc<([\dx]+)x[a-z]+(\d+)")
_DOT = re.compile(r"\b(tt|ttng|amdg\w*)\.\w*(dot|mma|mfma)")
_SPENT_IN_TTGIR = "num_stages"  # the option that later stages seldom read


def is_ordinary(request: Request) -> bool:
    """Whether `triton.compile` would do no more than run the stages."""
    knobs, options = triton.knobs.compilation, vars(request.options)
    extras = knobs.dump_ir, knobs.use_ir_loc, options.get("ir_override"), options.get("instrumentation_mode")
    # Kernels with the same TTGIR would not get the same binary.
    is_particular = request.closure.state.changes_the_compiler or request.own_libraries
    return not (any(extras) or is_particular or request.is_overridden or untested_version())


def has_dot(request: Request) -> bool:
    """The TTIR lacks dead branches, and has the dot that Triton makes of `tl.sum(a[:, :, None] * b[None], 1)`."""
    return bool(_DOT.search(str(Pipeline(request, {}).front_end().module)))


class _Options:
    """Compile options that note which of them are read."""

    def __init__(self, options: Any) -> None:
        self._options = options
        self.read: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        self.read[name] = value = getattr(self._options, name)
        return value


@dataclasses.dataclass(frozen=True)
class FrontEnd:
    """A kernel's TTIR, in memory. Later stages change it, so it serves one variant in each process.

    It is not kept as text: parsing that orders each value's uses anew, and some kernels then compile differently.
    """

    module: Any
    depends_on: dict[str, Any]  # the options that were read on the way

    def suits(self, request: Request) -> bool:
        return all(getattr(request.options, name) == value for name, value in self.depends_on.items())


class _AllocatedError(Exception):
    """Leaves a stage once it has set up the passes that allocate memory."""


class Pipeline:
    """One variant's way through the compiler. Call the three parts in order."""

    def __init__(self, request: Request, files: dict[str, bytes]) -> None:
        """`files` gets those that are worth storing, also when a later stage fails."""
        self._request, self._files = request, files
        self._options = _Options(request.options)
        self._stages: dict[str, Any] = {}
        request.backend.add_stages(self._stages, self._options, request.ast.language)
        self._metadata = {"hash": request.key, "target": request.backend.target, **vars(request.options)}
        self._metadata |= {**request.environment, "triton_version": triton.__version__}
        self._module: Any = None
        self._ttgir = ""

    def front_end(self) -> FrontEnd:
        backend, options = self._request.backend, self._options
        functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
        module = self._request.ast.make_ir(backend.target, options, functions, modules, self._context())
        for name in self._names_before("ttgir"):
            module = self._stages[name](module, self._metadata)
        return FrontEnd(module, dict(options.read))

    def middle(self, front_end: FrontEnd) -> str:
        """Make the TTGIR. Returns a digest of all that the back end's result depends on, if `is_shareable`."""
        self._module = self._stages["ttgir"](front_end.module, self._metadata)
        self._ttgir = str(self._module)
        self._options.read.clear()
        options = dataclasses.replace(self._request.options, **{_SPENT_IN_TTGIR: 0})
        return digest(self._ttgir, options.hash(), self._request.environment, self._request.variant.toolchain)

    def back_end(self, shared_memory: int | None) -> dict[str, Any]:
        """Make the binary, unless it needs more than `shared_memory`. Returns what that added to the metadata."""
        before = dict(self._metadata)
        # Looking ahead adds 3% to a compile, so it is for those whose buffers come near the limit.
        needs = self._allocate() if shared_memory and _buffer_bytes(self._ttgir) > shared_memory * 3 / 4 else {}
        if shared_memory and needs.get("shared", 0) > shared_memory:
            self._metadata |= needs
        else:
            result = self._module
            for name in list(self._stages)[len(self._names_before("ttgir")) + 1 :]:
                result = self._stages[name](result, self._metadata)
                if name in KEPT:
                    self._files[name] = as_bytes(result)
        self._files["json"] = self.metadata
        return {name: value for name, value in self._metadata.items() if (name, value) not in before.items()}

    @property
    def metadata(self) -> bytes:
        return json.dumps(self._metadata, default=vars).encode()

    @property
    def is_shareable(self) -> bool:
        return _SPENT_IN_TTGIR not in self._options.read

    def _names_before(self, stage: str) -> list[str]:
        return list(self._stages)[: list(self._stages).index(stage)]

    def _context(self) -> Any:
        context = ir.context()
        ir.load_dialects(context)
        self._request.backend.load_dialects(context)
        return context

    def _allocate(self) -> dict[str, Any]:
        """Run the next stage on a copy, up to where it turns to LLVM. That is a small part of it."""
        context = self._context()
        with tempfile.NamedTemporaryFile("w", suffix=".ttgir") as file:
            file.write(self._ttgir)
            file.flush()
            module = ir.parse_mlir_module(file.name, context)
        module.context = context

        def run_what_came_before(manager: Any, *_: Any) -> None:
            manager.run(module, "allocate")
            raise _AllocatedError

        passes = getattr(
            libtriton, "nvidia" if self._request.backend.target.backend == "cuda" else "amd"
        ).passes.ttgpuir
        stock, passes.add_to_llvmir = passes.add_to_llvmir, run_what_came_before
        try:
            self._stages["llir"](module, dict(self._metadata))
        except _AllocatedError:
            pass
        finally:
            passes.add_to_llvmir = stock
        found = {name: module.get_int_attr(attribute) or default for name, (attribute, default) in _ALLOCATED.items()}
        warps = module.get_int_attr("ttg.total-num-warps") or self._metadata["num_warps"]
        return found | {"num_warps": warps, "name": module.get_entry_func_name()}


def _buffer_bytes(ttgir: str) -> float:
    """The sizes of the shared buffers, added up. Some share a place, and other operations need room too."""
    return sum(math.prod(map(int, shape.split("x"))) * int(bits) / 8 for shape, bits in _BUFFER.findall(ttgir))
