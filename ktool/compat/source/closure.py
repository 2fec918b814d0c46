"""Everything that a kernel reads, and a digest of it.

Triton's own key misses constants that are reached through a module, a class or a default argument. This digest names
winners. A binary needs the stricter one of `exact.py`.
"""

import ast
import enum
import functools
import inspect
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import triton.language as tl
from triton.runtime.jit import BoundConstexprFunction, JITCallable, JITFunction

from ktool.base.digests import digest
from ktool.compat.imports import INDUCTOR_TASKS
from ktool.compat.source.reflection import code_objects, computes_attribute_names, imported_by, written_members
from ktool.compat.source.scopes import names_in, scope_of
from ktool.compat.values import without_addresses

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "torch", "triton"} - {"__main__"}
_LANGUAGE = ("triton.language", "triton.experimental.gluon.language")  # hashed into every key by Triton
_TARGET_INFO = "triton.language.target_info"
PRIMITIVES = (type(None), bool, int, float, complex, str, bytes)
_STANDARD_FOLDERS = (ast.__file__.removesuffix("ast.py"), sys.base_exec_prefix + "/lib")
ABSENT = object()
_ANY_NAME = "*"  # among the attributes, where a function works out their names
_USUAL_ALIASES = ("tl", "gl", "ttgl", "tl_math", "tldevice")


def is_library(module: str | None) -> bool:
    """Whether `module` is the same in every process, so that its name says all there is to say."""
    top = (module or "").partition(".")[0]
    if top not in _LIBRARIES or (module or "").startswith(f"{INDUCTOR_TASKS}."):
        return False
    # A project may have a `config.py` or a `profile.py` of its own that hides the standard one.
    path = getattr(sys.modules.get(top), "__file__", None)
    return top not in sys.stdlib_module_names or path is None or path.startswith(_STANDARD_FOLDERS)


def _is_own(module: str) -> bool:
    return not is_library(module)


def is_language(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").startswith(_LANGUAGE)


def text_digest(function: Any) -> str:
    return digest(function.src.strip())


class Closure:
    """A kernel, the values of its constant arguments, and all that the two can reach.

    Of a module, a class or an object, that is each attribute that any of the functions mentions. So it does not
    matter by which route the object gets to the place where it is read.
    """

    def __init__(self, kernel: Any, constants: Iterable[Any] = ()) -> None:
        self.attributes: set[str] = set()
        self.functions: list[Any] = []
        self.library_names: set[str] = set()  # of the functions and classes of libraries that it has by any alias
        self.modules: set[str] = set()  # where its classes and plain functions are defined
        self.asks_for_target = self.uses_torch = False
        self.covered_by_key = True  # whether Triton's key is known to change with everything here
        self.has_aliases = False  # like `act = tl.exp`, of which Triton's key has only the name
        self._seen: dict[int, tuple[int, Any]] = {}
        self.source = digest(self._settled(kernel))
        self.fingerprint = digest(self._settled((kernel, *constants)))

    def attributes_of(self, holder: Any) -> dict[str, Any]:
        wanted = self.attributes
        if _ANY_NAME in wanted:
            wanted = wanted | {name for name in dir(holder) if is_constant(attribute(holder, name))}
        names = (name for name in sorted(wanted) if name.isidentifier() and not name.startswith("__"))
        found = ((name, attribute(holder, name)) for name in names)
        return {name: value for name, value in found if value is not ABSENT}

    def _settled(self, root: Any) -> Any:
        """Describe `root` until that turns up no new attribute name, which could have changed the description."""
        while True:
            known = len(self.attributes)
            self._seen, self.functions = {}, []
            description = self._describe(root)
            if len(self.attributes) == known or self.covered_by_key:
                return description

    def _describe(self, value: Any) -> Any:
        if type(value) in PRIMITIVES or isinstance(value, tl.dtype):
            return repr(value)
        if isinstance(value, tl.constexpr):
            return ["constexpr", self._describe(value.value)]
        if isinstance(value, tuple | list | tl.tuple) and not written_members(type(value), _is_own):
            return self._describe_items(value)
        if name := self._library_name(value):
            return name
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value  # holding the value keeps its id from being reused
        if isinstance(value, JITCallable) and not isinstance(value, BoundConstexprFunction):
            return self._describe_jit(value)
        self.covered_by_key = False
        return self._describe_object(value)

    def _describe_items(self, value: Any) -> Any:
        return [list(getattr(value, "_fields", ())), [self._describe(item) for item in value]]

    def _library_name(self, value: Any) -> str | None:
        if isinstance(value, types.ModuleType):
            module, name = value.__name__, ""
        elif isinstance(value, JITCallable) and not is_language(value):
            return None
        elif isinstance(value, JITCallable | type) or inspect.isroutine(value):
            module, name = getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "<locals>")
        else:
            return None
        if not is_library(module) or "<locals>" in name or getattr(value, "__triton_aggregate__", False):
            return None
        self.library_names.add(name)
        self.uses_torch |= module.startswith("torch")
        if module == _TARGET_INFO or (module.startswith("triton") and "target_info" in self.attributes):
            self.asks_for_target, self.covered_by_key = True, False
        return f"{module}:{name}"

    def _describe_jit(self, function: Any) -> Any:
        names, scope = names_in(function.src), scope_of(function)
        self.attributes |= names.attributes
        self.functions.append(function)
        for name, value in scope.items():
            in_key = isinstance(value, tl.constexpr) and name not in names.in_defaults
            if not (in_key or isinstance(value, JITCallable) or self._library_name(value)):
                self.covered_by_key = False
            is_usual = inspect.ismodule(value) and name in (value.__name__.rpartition(".")[2], *_USUAL_ALIASES)
            self.has_aliases |= not (in_key or is_usual or isinstance(value, JITCallable))
        # Only a `constexpr_function` can import, and most kernels never mention `getattr`.
        if not isinstance(function, JITFunction) or "getattr" in names.read:
            scope = scope | self._hidden_scope(function.fn)
        defaults = tuple(p.default for p in function.signature.parameters.values() if p.default is not p.empty)
        noinline = bool(getattr(function, "noinline", False))
        return [function.src, noinline, self._describe(defaults), self._describe_all(scope)]

    def _describe_object(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            return self._describe_function(value)
        if isinstance(value, types.MethodType | BoundConstexprFunction):
            return self._describe((value.__self__, value.__func__))
        if type(value).__name__ == "InterpretedFunction":
            return self._describe(value.fn)
        if isinstance(value, property):
            return self._describe(value.fget)
        if isinstance(value, functools.cached_property):
            return self._describe(value.func)
        if isinstance(value, functools.partial):
            return self._describe((value.func, value.args, value.keywords))
        if isinstance(value, types.ModuleType):
            return self._describe_all(self.attributes_of(value))
        if isinstance(value, Mapping):
            return [sorted([repr(key), self._describe(item)] for key, item in value.items()), self._behaviour_of(value)]
        if isinstance(value, tuple | list):
            return [self._describe_items(value), self._behaviour_of(value)]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, type):
            self.modules.add(value.__module__)
            dunders = (name for name in written_members(value, _is_own) if name.startswith("__"))
            special = {name: attribute(value, name) for name in ("__init__", "__call__", "__getitem__", *dunders)}
            own = {name: f for name, f in special.items() if isinstance(f, JITCallable | types.FunctionType)}
            members = tuple(value) if issubclass(value, enum.Enum) else getattr(value, "hash_attrs", ())
            return [value.__name__, self._describe(members), self._describe_all(self.attributes_of(value) | own)]
        if isinstance(value, enum.Enum):
            self.modules.add(type(value).__module__)
            return [type(value).__name__, value.name, self._describe(value.value), self._behaviour_of(value)]
        if inspect.isroutine(wrapped := getattr(value, "__wrapped__", None)):
            return self._describe(wrapped)
        if is_library(type(value).__module__) and not isinstance(value, types.SimpleNamespace):
            return without_addresses(repr(value))
        return [self._describe(type(value)), self._describe_all(self.attributes_of(value))]

    def _behaviour_of(self, value: Any) -> Any:
        """What a class of the user's adds to a container or an enum."""
        if is_library(type(value).__module__):
            return None
        return [self._describe(type(value)), self._describe_all(self.attributes_of(value))]

    def _hidden_scope(self, function: Any) -> dict[str, Any]:
        """The modules that it imports by itself. It may also make any attribute count."""
        if computes_attribute_names(function):
            self.attributes.add(_ANY_NAME)
        if imported := imported_by(function, _is_own):
            self.attributes |= {name for inner in code_objects(function.__code__) for name in inner.co_names}
        return {f"import {name}": module for name, module in imported.items()}

    def _describe_function(self, function: types.FunctionType) -> Any:
        """A plain Python function, which a `constexpr_function` may call and `tl.core.extern` wraps."""
        code = function.__code__
        scope = inspect.getclosurevars(function).nonlocals
        if is_library(function.__globals__.get("__name__")):
            return [code.co_qualname, self._describe_all(scope)]
        self.modules.add(function.__module__)
        names = {name for inner in code_objects(code) for name in inner.co_names}
        self.attributes |= names
        scope = {name: function.__globals__[name] for name in names if name in function.__globals__} | dict(scope)
        defaults = self._describe((function.__defaults__, function.__kwdefaults__))
        return [self._text_of(code), defaults, self._describe_all(scope | self._hidden_scope(function))]

    def _text_of(self, code: types.CodeType) -> Any:
        """Source where there is any, since bytecode differs between Python versions."""
        try:
            return inspect.getsource(code)
        except (OSError, SyntaxError):
            constants = [c for inner in code_objects(code) for c in inner.co_consts if type(c) in PRIMITIVES]
            return [[inner.co_code.hex() for inner in code_objects(code)], repr(constants)]

    def _describe_all(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._describe(values[name]) for name in sorted(values)}


def is_constant(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_constant, value))
    return type(value) in PRIMITIVES or isinstance(value, tl.constexpr | tl.dtype | JITCallable)


def attribute(holder: Any, name: str) -> Any:
    try:
        return getattr(holder, name)
    except Exception:  # a property or a module's __getattr__ may raise anything
        return ABSENT
