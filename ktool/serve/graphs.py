"""Serving torch.compile's graphs, and keeping the ones that a program still compiles."""

from collections.abc import Hashable, Iterator, Sequence

from ktool.base.digests import digest
from ktool.compat.gpu import current_gpu, has_gpu
from ktool.compat.inductor.graph_caches import Offer, compile_id
from ktool.model.graphs import AUTOGRAD, CompiledGraph, GraphName, GraphQuery
from ktool.rules.graphs import differences, why_no_graph
from ktool.serve import events
from ktool.serve.graph_choices import record_of
from ktool.serve.mode import retunes, served_store
from ktool.serve.sources import stored_source
from ktool.serve.traced_kernels import objection_to, prepare_for
from ktool.settings import wants_graphs
from ktool.store.layer import name_of
from ktool.store.records import Graph


class GraphServer:
    def __init__(self) -> None:
        self._latest: dict[str, Graph] = {}  # those that were served or stored, by torch's key in this process
        self._parts: dict[str, Graph] = {}  # of the entry that was served last, by the key that it has for each
        self._renewed: set[str] = set()
        self._reasons: dict[Hashable, str] = {}  # why each frame missed first. Its later misses follow from that.

    @property
    def has_graphs(self) -> bool:
        return wants_graphs()

    def offers(self, query: GraphQuery) -> Iterator[Offer]:
        for graph in self._candidates(query) if wants_graphs() and not query.obstacle else ():
            offer = None
            with events.warn_on_error("read a graph"):
                offer = Offer(served_store().read_blob(graph.content), _is_built(graph), graph)
            if offer:
                yield offer

    def served(self, query: GraphQuery, offer: Offer) -> None:
        graph = offer.record
        assert isinstance(graph, Graph)
        self._latest[query.torch_key] = graph
        events.note(events.GRAPH)
        with events.warn_on_error("prepare for a graph"):
            store = served_store()
            store.touch(graph)
            self._parts |= store.parts_of(graph)
            for traced in graph.traced_kernels if query.key else ():
                prepare_for(traced, store)

    def passes_over(self, query: GraphQuery, modules: Sequence[str]) -> bool:
        """Nothing shows what such an entry was compiled from, and it would bring its binaries along unseen."""
        with events.warn_on_error("look up a graph's kernels"):
            store = served_store()
            return store.writable and (self._will_keep(query) or not all(stored_source(store, m) for m in modules))
        return False

    def missed(self, query: GraphQuery, *, over_guards: bool) -> None:
        if not wants_graphs() or retunes() or compile_id() in self._reasons:
            return
        with events.warn_on_error("explain a graph's miss"):
            objections = [_objections(query, graph) for graph in served_store().graphs(query.cache, query.key)]
            if query.obstacle:
                reason = f"it cannot be stored, because {query.obstacle}"
            elif over_guards and [] in objections:
                reason = "its sizes fail the guards of the stored graph"
            else:
                reason = why_no_graph(served_store(), query, objections)
            self._reasons[compile_id()] = reason

    def compiled(self, name: GraphName) -> None:
        events.note(events.GRAPH_COMPILED)
        self._explain(name)

    def keep(self, query: GraphQuery, graph: CompiledGraph) -> None:
        with events.warn_on_error("store a graph"):
            if query.name.stage == AUTOGRAD and not query.obstacle:
                self.compiled(query.name)
            parts = [self._latest[key] for key in graph.parts if key in self._latest]
            self._latest.pop(query.torch_key, None)
            if query.obstacle:
                self._explain(query.name)
            elif self._will_keep(query) and len(parts) == len(graph.parts):
                gpu = current_gpu()
                record = record_of(query, graph, parts, (gpu.target, gpu.device))
                self._latest[query.torch_key] = served_store().put_graph(record, graph.content, query.key_parts)
                self._renewed.add(name_of(record))
                events.note(events.GRAPH_STORED, graph=str(query.name), kernels=list(record.kernels))

    def declined(self, name: GraphName, reason: str, modules: Sequence[str]) -> None:
        if name.stage != AUTOGRAD:  # That is the whole reason why AOTAutograd's entry, which names it, has missed.
            self._reasons[compile_id()] = ""
        if wants_graphs():
            events.note(events.GRAPH_DECLINED, graph=str(name), reason=reason)

    def _explain(self, name: GraphName) -> None:
        if reason := self._reasons.get(compile_id()):
            events.note(events.GRAPH_MISS, graph=name.function, reason=reason)

    def _will_keep(self, query: GraphQuery) -> bool:
        return bool(wants_graphs() and query.key and served_store().writable and has_gpu())

    def _candidates(self, query: GraphQuery) -> list[Graph]:
        from ktool.compat.inductor.graph_conditions import BINARIES, is_distributed

        with events.warn_on_error("look up a graph"):
            if not query.key and query.torch_key in self._parts:
                return [self._parts[query.torch_key]]
            store = served_store()
            found = [g for g in store.graphs(query.cache, query.key) if not _objections(query, g)]
            # Those that bring their binaries load fastest.
            found.sort(key=lambda graph: (graph.conditions.keys() >= BINARIES.keys(), graph.measured), reverse=True)
            if not (query.code or is_distributed()):  # Release 0.1 stored graphs under torch's key alone.
                found += store.graphs(query.cache, digest(query.torch_key))
            # A graph has its choices made, and `autotune` is there to look at them.
            return [graph for graph in found if not retunes() or name_of(graph) in self._renewed]
        return []


def _objections(query: GraphQuery, graph: Graph) -> list[str]:
    from ktool.compat.inductor.graph_conditions import present

    store = served_store()
    found = differences(store, query, present(graph.conditions), graph)
    return found + list(filter(None, (objection_to(traced, store) for traced in graph.traced_kernels)))


def _is_built(graph: Graph) -> bool:
    return all(any(served_store().binaries(kernel)) for kernel in graph.kernels.values())
