"""Inductor's and AOTAutograd's caches of whole compiled graphs. Their entries are pickles.

torch makes a key, looks for an entry whose guards hold, compiles if there is none, and saves the result. AOTAutograd's
entry only names Inductor's, and is saved once the backward graph has been compiled too.
"""

import contextlib
import functools
import inspect
import os
import pickle
import sys
import threading
import types
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ktool.compat.hooks import Call, HookGroup
from ktool.compat.imports import AUTOGRAD_CACHE, INDUCTOR_CACHES, INDUCTOR_COMPILER
from ktool.compat.inductor import generated_code
from ktool.compat.inductor.compile_pool import LOAD_KERNEL, start_pool, without_pool
from ktool.compat.values import without_addresses
from ktool.model.graphs import AUTOGRAD, CompiledGraph, GraphName, GraphQuery

_INDUCTOR, _AUTOGRAD = f"{INDUCTOR_CACHES}:FxGraphCache", f"{AUTOGRAD_CACHE}:AOTAutogradCache"

# Without the kernels' sources in the store, every cached graph would be passed over.
HOOKS = HookGroup("serve graphs", uses=[LOAD_KERNEL, f"{INDUCTOR_CACHES}:FxGraphHashDetails"])


@dataclass(frozen=True)
class Offer:
    """A stored entry. torch checks its guards."""

    content: bytes
    is_built: bool  # none of its kernels will need a compiler
    record: object


class GraphKeeper(Protocol):
    @property
    def has_graphs(self) -> bool:
        """If not, a query has only its name and torch's key."""

    def offers(self, query: GraphQuery) -> Iterator[Offer]:
        """A query with no key of the store's may be for a part of the entry that was served last."""

    def served(self, query: GraphQuery, offer: Offer) -> None: ...

    def passes_over(self, query: GraphQuery, modules: Sequence[str]) -> bool:
        """Whether an entry of torch's own cache, which has these kernel modules, is to be compiled again."""

    def missed(self, query: GraphQuery, *, over_guards: bool) -> None: ...

    def compiled(self, name: GraphName) -> None:
        """Inductor has generated a graph's code."""

    def keep(self, query: GraphQuery, graph: CompiledGraph) -> None: ...

    def declined(self, name: GraphName, reason: str, modules: Sequence[str]) -> None:
        """torch does not cache this graph."""


class _Thread(threading.local):
    hashed: tuple[Any, bytes] | None = None  # the details of the last key, and their bytes
    offer: Offer | None = None  # the last one
    written: bytes | None = None
    refusal: str | None = None  # why the graph that is about to be compiled has no key
    has_key = False


_thread = _Thread()
_queries: dict[tuple[Hashable, str], GraphQuery] = {}  # until they are served or saved


def compile_id() -> Hashable:
    """Dynamo's number for the frame that is being compiled. The backward graph comes later under the same one."""
    guards = sys.modules.get("torch._guards")
    return str(guards.CompileContext.current_compile_id()) if guards else None


@HOOKS.hook(f"{INDUCTOR_CACHES}:FxGraphCachePickler.dumps", "self", "obj")
def _note_what_is_hashed(keeper: GraphKeeper, dump: Call, pickler: Any, value: Any) -> Any:
    data = dump()
    if keeper.has_graphs and isinstance(value, sys.modules[INDUCTOR_CACHES].FxGraphHashDetails):
        from ktool.compat.inductor.graph_keys import as_on_any_machine

        # This cannot wait: only now has torch taken from the graph what differs from run to run.
        _thread.hashed = as_on_any_machine(value, data, pickler.dumps)
    return data


@HOOKS.hook(f"{_INDUCTOR}.prepare_key", "gm", "example_inputs", "fx_kwargs")
def _make_inductors_key(keeper: GraphKeeper, prepare: Call, module: Any, inputs: Any, options: Any) -> Any:
    _start_a_key(keeper)
    found, notes = result = prepare()
    _thread.has_key, _thread.refusal = bool(found), notes.get("cache_bypass_reason")
    if found:
        _ask(keeper, _name(_stage(options)), found[0])
    return result


@HOOKS.hook(f"{AUTOGRAD_CACHE}:autograd_cache_key")
def _make_autograds_key(keeper: GraphKeeper, make_key: Call) -> Any:
    _start_a_key(keeper)
    try:
        result = make_key()
    except Exception as error:
        keeper.declined(_name(AUTOGRAD), _first_sentence(str(error)), ())
        start_pool()
        raise
    _ask(keeper, _name(AUTOGRAD), result[0])
    return result


def _start_a_key(keeper: GraphKeeper) -> None:
    """pickle names a memory format after the first module that has imported torch, such as `__mp_main__`.

    That would put the order of a program's imports into keys and entries, so torch's own modules are made the first.
    """
    _thread.hashed = None
    for name, module in list(sys.modules.items()) if keeper.has_graphs else ():
        if name != "__main__" and getattr(module, "__dict__", {}).get("torch") is sys.modules["torch"]:
            if name.startswith("torch."):
                return
            sys.modules[name] = sys.modules.pop(name)


def _ask(keeper: GraphKeeper, name: GraphName, torch_key: str) -> None:
    query = GraphQuery(name, torch_key, obstacle="torch gave it a random key")
    if keeper.has_graphs and _thread.hashed:
        from ktool.compat.inductor.graph_keys import query_for

        query = query_for(name, torch_key, *_thread.hashed)
    _thread.hashed = None
    _queries[compile_id(), torch_key] = query


def _query(key: str) -> GraphQuery:
    return _queries.get((compile_id(), key)) or GraphQuery(_name("forward"), key)


@HOOKS.hook(f"{_INDUCTOR}.iterate_over_candidates", "local", "remote_cache", "key")
@HOOKS.hook(f"{_AUTOGRAD}.iterate_over_candidates", "local", "remote_cache", "key")
def _candidates(keeper: GraphKeeper, iterate: Call, local: bool, remote_cache: Any, key: str) -> Iterator[Any]:
    query = _query(key)
    for offer in keeper.offers(query) if local else ():
        with contextlib.suppress(Exception):  # It names a class that this program lacks, and so is not its graph.
            graph = pickle.loads(offer.content)
            _thread.offer = offer
            yield graph, offer.content, True
    for entry in iterate():
        if not keeper.passes_over(query, _modules_of(entry[0])):
            yield entry


@HOOKS.hook(f"{_INDUCTOR}.find_guarded_entry", "key")
@HOOKS.hook(f"{_AUTOGRAD}.find_guarded_entry", "key")
def _find(keeper: GraphKeeper, find: Call, key: str) -> Any:
    _thread.offer = None
    graph, content, notes = result = find()
    offer, _thread.offer = _last_offer(), None
    if graph is None:
        start_pool()
        keeper.missed(_query(key), over_guards=notes.get("cache_status_detailed") == "guard_miss")
    elif offer and content is offer.content:
        keeper.served(_query(key), offer)
        vars(graph)["_ktool_is_built"] = offer.is_built
    return result


def _last_offer() -> Offer | None:
    return _thread.offer


@HOOKS.hook(f"{_INDUCTOR}.cache_hit_post_compile", "graph")
def _load(keeper: GraphKeeper, load: Call, graph: Any) -> Any:
    _thread.has_key = False
    with without_pool() if vars(graph).pop("_ktool_is_built", False) else contextlib.nullcontext():
        return load()


@HOOKS.hook(f"{INDUCTOR_COMPILER}:fx_codegen_and_compile")
def _compile(keeper: GraphKeeper, compile_graph: Call) -> Any:
    has_key, refusal = _thread.has_key, _thread.refusal
    _thread.has_key, _thread.refusal = False, None
    start_pool()
    graph, name = compile_graph(), _name(_stage(compile_graph.kwargs))
    if not has_key:
        keeper.declined(name, _first_sentence(refusal or "Inductor's graph cache is off"), _modules_of(graph))
    keeper.compiled(name)
    return graph


@HOOKS.hook(f"{_INDUCTOR}._write_to_local_cache", "key", "content")
@HOOKS.hook(f"{_AUTOGRAD}._write_to_local_cache", "key", "content")
def _write(keeper: GraphKeeper, write: Call, key: str, content: bytes) -> Any:
    _thread.written = content
    return write()


@HOOKS.hook(f"{_INDUCTOR}._save_graph", "key", "compiled_graph")
@HOOKS.hook(f"{_AUTOGRAD}.save", "key", "entry")
def _save(keeper: GraphKeeper, save: Call, key: str, entry: Any) -> Any:
    _thread.written = None
    result = save()
    content, _thread.written = _last_written(), None
    if (query := _queries.pop((compile_id(), key), None)) and keeper.has_graphs:
        if type(getattr(entry, "compiled_fw", None)).__name__.startswith("Bundled"):
            keeper.declined(query.name, "the program keeps it as an artifact of its own", ())
            return result
        try:
            graph = _described(entry, content) if content else None
        except Exception as error:
            keeper.declined(query.name, f"its entry has a form that ktool does not know ({error})", ())
            return result
        if graph:
            keeper.keep(query, graph)
        else:
            keeper.declined(query.name, "it was not written to the local cache", _modules_of(entry))
    return result


def _last_written() -> bytes | None:
    return _thread.written


def _described(entry: Any, content: bytes) -> CompiledGraph:
    from ktool.compat.inductor.graph_conditions import conditions_of

    guards = entry.guards_expr or ""
    if hasattr(entry, "compiled_fw"):
        parts = filter(None, [entry.compiled_fw, entry.compiled_bw])
        return CompiledGraph(content, guards, parts=tuple(part.fx_graph_cache_info[0] for part in parts))
    return CompiledGraph(content, guards, _modules_of(entry), conditions_of(entry), has_tensors=bool(entry.constants))


def _modules_of(graph: Any) -> tuple[str, ...]:
    if sources := getattr(graph, "kernel_sources", None):  # from torch 2.16
        return tuple(text for _, text in sources.values() if generated_code.kernel_name(text))
    return _modules_in(getattr(graph, "source_code", ""))


@functools.lru_cache(maxsize=1)
def _modules_in(wrapper: str) -> tuple[str, ...]:
    return tuple(generated_code.kernels_in(wrapper)) if generated_code.is_wrapper(wrapper) else ()


def _stage(options: Mapping[str, Any]) -> str:
    return "backward" if options.get("is_backward") else "inference" if options.get("is_inference") else "forward"


def _name(stage: str) -> GraphName:
    """Dynamo lists the frame's code first, and that of each call as it returns."""
    traced = sys.modules["torch._guards"].TracingContext.get_traced_code() or []
    own = [code for code in traced[:1] + traced[:0:-1] if not _only_passes_calls_on(code)] or traced
    own = [code for code in own if code is traced[0] or code.co_name == "forward"] or own
    return GraphName(own[0].co_qualname if own else "<unnamed>", stage)


def _only_passes_calls_on(code: types.CodeType) -> bool:
    """A model's `forward` is reached through torch's own functions, and through the wrappers of decorators."""
    is_wrapper = code.co_flags & inspect.CO_VARKEYWORDS and code.co_flags & inspect.CO_VARARGS and code.co_argcount < 2
    return bool(is_wrapper) or code.co_filename.startswith(sys.modules["torch"].__path__[0] + os.sep)


def _first_sentence(reason: str) -> str:
    """An address would make one reason look like another in each rank."""
    return without_addresses(reason).strip().split("\n")[0].split(". ")[0].strip(". ") or "it gives no reason"
