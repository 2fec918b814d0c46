"""The moment when Triton asks its cache for a variant.

Triton computes the key; ktool listens. The JIT, Inductor and direct callers of `triton.compile` all come this way.
"""

import copy
import functools
import platform
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import triton
from triton.compiler import compiler
from triton.runtime import cache

from ktool.compat.build_key import prime_triton_key
from ktool.compat.closure import Closure, text_digest
from ktool.compat.imports import INDUCTOR_TASKS
from ktool.compat.patching import wrap
from ktool.compat.values import plain, plain_values
from ktool.compat.versions import hip_keys_depend_on_install_path, keys_depend_on_hashing_order, triton_folder
from ktool.digests import digest, digest_bytes
from ktool.errors import KtoolError
from ktool.targets import target_name
from ktool.variants import INDUCTOR, JIT, Config, Variant

_PATH_OPTIONS = ("extern_libs", "ir_override")
_ATTRIBUTE_MARKS = {"tt.divisibility": ":16", "tt.pointer_range": ":2GiB"}


@dataclass(frozen=True)
class Request:
    key: str
    source: Any  # an ASTSource
    backend: Any
    options: Any
    environment: dict[str, str]
    again: Callable[[], object] | None = None  # makes the same request, from the consumer's own code

    @property
    def kernel(self) -> Any:
        return self.source.fn

    @property
    def binary_extension(self) -> str:
        return str(self.backend.binary_ext)

    @property
    def is_overridden(self) -> bool:
        """Whether the user has told Triton to ignore its cache, or to swap in code from a file."""
        knobs = triton.knobs.compilation
        return bool(knobs.always_compile or knobs.override)

    @functools.cached_property
    def closure(self) -> Closure:
        return closure_of(self.source, vars(self.options))

    @functools.cached_property
    def variant(self) -> Variant:
        names, target = self.kernel.arg_names, self.backend.target
        constants = {_path_name(names, path): value for path, value in sorted(self.source.constants.items())}
        return Variant(
            kernel=self.source.name,
            target=target_name(target.arch),
            consumer=INDUCTOR if self.kernel.__module__.startswith(INDUCTOR_TASKS) else JIT,
            key=self.key,
            fingerprint=self.closure.fingerprint,
            source=self.closure.source,
            functions={function.__name__: text_digest(function) for function in reversed(self.closure.functions)},
            lines={function.__name__: function.starting_line_number for function in reversed(self.closure.functions)},
            signature={n: self._spell(kind, (names.index(n),)) for n, kind in self.source.signature.items()},
            constants=plain_values(constants),
            options={name: plain(value) for name, value in vars(self.options).items() if name not in _PATH_OPTIONS},
            environment=dict(self.environment),
            toolchain=toolchain(self.backend),
            twin=self._twin() if keys_depend_on_hashing_order() else "",
            kernel_key=self.kernel.cache_key,
        )

    @property
    def config(self) -> Config:
        """The nearest thing to a config, where nobody has said which parameters are tuned."""
        declared = {parameter.name for parameter in self.kernel.params if parameter.is_constexpr}
        constants = {name: value for name, value in self.variant.constants.items() if name in declared}
        return constants | {"num_warps": self.options.num_warps, "num_stages": self.options.num_stages}

    @property
    def family(self) -> str:
        """A digest of all that identifies it but its options."""
        return digest(
            self.source.hash(), self.closure.fingerprint, self.environment, self.variant.toolchain, self._files
        )

    @property
    def _files(self) -> list[str]:
        return [function.fn.__code__.co_filename for function in self.closure.functions]

    def made_by(self, action: Callable[[], object] | None) -> "Request":
        """A copy with `action` as its `again`, which keeps what has been worked out."""
        request = copy.copy(self)
        vars(request)["again"] = action
        return request

    def _twin(self) -> str:
        # The fingerprint knows torch's own jit functions only by name.
        torch = getattr(sys.modules.get("torch"), "__version__", "") if self.closure.uses_torch else ""
        lines = [function.starting_line_number for function in self.closure.functions]
        call = repr(sorted(self.source.signature.items())), repr(self.source.attrs), self.options.hash()
        return digest(self.closure.fingerprint, lines, call, self.environment, toolchain(self.backend), torch)

    def _spell(self, kind: Any, path: tuple[int, ...]) -> str:
        if isinstance(kind, tuple):
            return f"({', '.join(self._spell(item, (*path, i)) for i, item in enumerate(kind))})"
        return str(kind) + "".join(
            _ATTRIBUTE_MARKS.get(name, f":{name}") for name, _ in self.source.attrs.get(path, ())
        )


def closure_of(source: Any, options: dict[str, Any]) -> Closure:
    constants = [value for _, value in sorted(source.constants.items())]
    # Triton's key has only the name of a file that replaces one of the compiler's stages.
    if override := options.get("ir_override"):
        constants.append({"ir_override": digest_bytes(Path(override).read_bytes())})
    return Closure(source.fn, constants)


def toolchain(backend: Any) -> dict[str, str]:
    """The parts of a key that come from the installation."""
    found = {
        "triton": triton.__version__,
        "python": ".".join(platform.python_version_tuple()[:2]),
        "build": triton_build(),
        "backend": digest(backend.hash())[:16],
    }
    if backend.target.backend == "hip" and hip_keys_depend_on_install_path():
        found["install_path"] = digest(str(triton_folder()))[:16]
    return found


def toolchain_for(target: Any) -> dict[str, str]:
    return toolchain(compiler.make_backend(target))


def compiler_settings() -> dict[str, str]:
    """The environment variables that are set and are part of every key."""
    return dict(compiler.get_cache_invalidating_env_vars())


@functools.cache
def triton_build() -> str:
    prime_triton_key()
    return digest(cache.triton_key())[:16]


def _path_name(names: list[str], path: tuple[int, ...]) -> str:
    return names[path[0]] + "".join(f"[{index}]" for index in path[1:])


def stock_cache(key: str) -> Any:
    """The cache manager that Triton would use without ktool: its own, or the user's."""
    return cache.get_cache_manager(key)


def has_custom_cache() -> bool:
    return triton.knobs.cache.manager_class is not None


# Given a request, returns the cache manager that Triton is to use for it.
Handler: TypeAlias = Callable[[Request], Any]


class _ThreadState(threading.local):
    asked: tuple[Any, ...] = ()
    handler: Handler | None = None


_thread = _ThreadState()
_process_handler: Handler | None = None


def handle_requests(handler: Handler) -> None:
    """Let `handler` answer from now on, in every thread."""
    global _process_handler
    _listen()
    _process_handler = handler


@contextmanager
def handling_requests(handler: Handler) -> Iterator[None]:
    """Let `handler` answer inside this block, in this thread."""
    _listen()
    outer, _thread.handler = _thread.handler, handler
    try:
        yield
    finally:
        _thread.handler = outer


class _Intercepted(BaseException):
    """Not an Exception, so that it passes Inductor's handlers unlogged."""


def request_made_by(action: Callable[[], object]) -> Request:
    """Run `action` up to the point where Triton would compile, and return what it asked for."""

    def stop(request: Request) -> None:
        raise _Intercepted(request)

    try:
        with handling_requests(stop):
            action()
    except _Intercepted as intercepted:
        request: Request = intercepted.args[0]
        return request.made_by(action)
    raise KtoolError("Triton did not ask for a binary. A jit_cache_hook may have cancelled the compile.")


@functools.cache
def _listen() -> None:
    prime_triton_key()

    # `compile` looks these two up on each call, so this also reaches code that has already imported it.
    @wrap(compiler, "get_cache_key")
    def remember(original: Any, source: Any, backend: Any, options: Any, env_vars: dict[str, str]) -> Any:
        _thread.asked = source, backend, options, env_vars
        return original(source, backend, options, env_vars)

    @wrap(compiler, "get_cache_manager")
    def answer(original: Any, key: str) -> Any:
        asked, _thread.asked = _thread.asked, ()
        handler = _thread.handler or _process_handler
        if handler and asked and isinstance(asked[0], compiler.ASTSource):
            return handler(Request(key, *asked))
        return original(key)

    # A global `tl.constexpr(function)`, as FlagGems has, goes into the key by its repr. With the function's address
    # in that, no two processes would agree.
    @wrap(triton.language.constexpr, "__repr__")
    def without_address(original: Any, constant: Any) -> Any:
        if isinstance(constant.value, types.FunctionType):
            return f"constexpr[<function {constant.value.__qualname__} {Closure(constant.value).source}>]"
        return original(constant)
