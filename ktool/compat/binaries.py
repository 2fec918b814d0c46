"""A compiled kernel as Triton holds it: a group of files."""

import contextlib
import functools
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import triton
from triton.compiler import compiler
from triton.runtime.cache import FileCacheManager

from ktool.compat.intercepting import handling_requests
from ktool.compat.patching import wrap
from ktool.compat.requests import Request
from ktool.compat.versions import triton_folder

KEPT = ("cubin", "hsaco", "json", "ptx", "amdgcn")
_INSTALL_FOLDER = b"$TRITON"


class FolderCache:
    """A cache manager that never hits, and keeps what Triton writes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files: dict[str, bytes] = {}  # by extension

    def get_group(self, name: str) -> None:
        return None

    def get_file(self, name: str) -> str:
        return str(self._folder / name)

    def put(self, data: Any, name: str, binary: bool = True) -> str:
        self.files[extension_of(name)] = content = as_bytes(data)
        (self._folder / name).write_bytes(content)
        return self.get_file(name)

    def put_group(self, name: str, group: Mapping[str, str]) -> None:
        """`files` is the group."""


def as_bytes(data: Any) -> bytes:
    return data if isinstance(data, bytes) else str(data).encode()


def extension_of(name: str) -> str:
    return name.rpartition(".")[2]


def compile_source(source: Any, target: Any, options: Mapping[str, Any]) -> None:
    triton.compile(source, target=target, options=dict(options))


def compile_afresh(request: Request, files: dict[str, bytes]) -> None:
    """Compile past every cache. `files` gets each stage's output, also when a later stage fails."""
    with tempfile.TemporaryDirectory(prefix="ktool-") as folder:
        collector = FolderCache(Path(folder))
        collector.files = files
        with handling_requests(lambda _: collector):
            compile_source(request.source, request.gpu_target, request.option_values)


def portable(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The files worth storing, with no mention of where Triton is installed."""
    kept = {extension: files[extension] for extension in KEPT if extension in files}
    return kept | {"json": kept["json"].replace(_install_folder(), _INSTALL_FOLDER)}


def localised(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The reverse of `portable`."""
    return {**files, "json": files["json"].replace(_INSTALL_FOLDER, _install_folder())}


def with_own_libraries(options: Mapping[str, Any], other_folder: str) -> dict[str, Any]:
    """Compile options that were made under a Triton in `other_folder`, which name its device libraries."""
    if other_folder == str(triton_folder()) or not options.get("extern_libs"):
        return dict(options)
    moved = ((name, path.replace(other_folder, str(triton_folder()))) for name, path in options["extern_libs"])
    return {**options, "extern_libs": tuple(moved)}


def rekeyed(files: Mapping[str, bytes], old: str, new: str) -> dict[str, bytes]:
    return {**files, "json": files["json"].replace(old.encode(), new.encode())}


def _install_folder() -> bytes:
    return json.dumps(str(triton_folder()))[1:-1].encode()


def load(source: Any, key: str, files: Mapping[str, bytes]) -> Any:
    """A kernel that can be launched, from stored files."""
    with _in_files(localised(files)) as group:
        return compiler.CompiledKernel(source, group, key)


@contextlib.contextmanager
def _in_files(files: Mapping[str, bytes]) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="ktool-") as folder:
        cache = FolderCache(Path(folder))
        yield {f"k.{extension}": cache.put(data, f"k.{extension}") for extension, data in files.items()}


class ServedGroup(dict[str, str]):
    """The paths of a served kernel's files, with the verified bytes that they should hold.

    The binary is empty for a variant whose build was stopped because it needs too much shared memory.
    """

    def __init__(
        self, paths: Mapping[str, str], request: Request, files: Mapping[str, bytes], on_compile: Callable[[], None]
    ):
        super().__init__(paths)
        self.request, self.files, self.on_compile = request, files, on_compile
        self.binary = files[request.binary_extension]
        _watch_loads()

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


class _Stages(compiler.AsmDict):  # type: ignore[misc]
    """`kernel.asm` of a served kernel. The store has no intermediate code, so asking for some compiles it."""

    group: ServedGroup

    def __missing__(self, stage: str) -> Any:
        if stage in ("source", "ttir", "glir", "ttgir", "llir", *KEPT) and stage != "json" and "source" not in self:
            request = self.group.request
            files: dict[str, bytes] = {}
            self.group.on_compile()
            compile_afresh(request, files)
            missing = {name: data for name, data in files.items() if name not in (*self, "json")}
            self.update(
                {name: data if name == request.binary_extension else data.decode() for name, data in missing.items()}
            )
        return self[stage] if stage in self else super().__missing__(stage)

    def __reduce__(self) -> Any:
        return compiler.AsmDict, (dict(self),)


@functools.cache
def _watch_loads() -> None:
    @wrap(compiler.CompiledKernel, "__init__")
    def load_verified(original: Any, kernel: Any, src: Any, metadata_group: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(kernel, src, metadata_group, *args, **kwargs)
        except (OSError, ValueError):
            if not isinstance(metadata_group, ServedGroup):
                raise
            # The copy in Triton's folder has just been pruned or spoilt.
            with _in_files(metadata_group.files) as private:
                original(kernel, src, private, *args, **kwargs)
        if isinstance(metadata_group, ServedGroup):
            kernel.asm = _Stages(kernel.asm)
            kernel.asm.group = metadata_group
            extension = metadata_group.request.binary_extension
            # Another process may have rewritten the copy in Triton's folder since it was checked.
            kernel.kernel = kernel.asm[extension] = metadata_group.binary
            if not metadata_group.binary:
                # Triton refuses it by its metadata. Inductor's static launcher must not find a file to load.
                del kernel.asm[extension]
                del metadata_group[next(name for name in metadata_group if extension_of(name) == extension)]


def copy_into(cache: Any, metadata_name: str, files: Mapping[str, bytes]) -> dict[str, str]:
    """Make sure that a stock cache manager holds `files`, and return their paths.

    Inductor's static launcher and its bundler look for binaries in Triton's own folder, and nowhere else.
    """
    named = {f"{metadata_name.removesuffix('.json')}.{extension}": data for extension, data in files.items()}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        present = cache.get_group(metadata_name)
        # A cache folder that was copied still lists the files of the original.
        is_listed_here = not group_file(cache, metadata_name) or all(present[n] == cache.get_file(n) for n in named)
        if is_listed_here and all(Path(present[name]).read_bytes() == data for name, data in named.items()):
            return {name: present[name] for name in named}
    paths = {name: cache.put(data, name, binary=True) for name, data in named.items()}
    cache.put_group(metadata_name, paths)
    return paths


def group_file(cache: Any, metadata_name: str) -> Path | None:
    """Where Triton's own cache manager lists a kernel's files. None for a manager of the user's."""
    return Path(cache.cache_dir, f"__grp__{metadata_name}") if type(cache) is FileCacheManager else None
