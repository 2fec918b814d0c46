"""Serving and keeping what Inductor makes besides binaries: best configs, timings, kernel sources and graphs."""

import contextlib
import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ktool.compat import inductor_hooks, inductor_sources, inductor_tuners
from ktool.compat.gpu import current_device, has_gpu
from ktool.compat.inductor_timings import Question, fusion_question
from ktool.digests import digest, digest_bytes
from ktool.serve import report
from ktool.serve.problems import tuners_problem
from ktool.serve.reasons import why_no_winner
from ktool.settings import GRAPHS_VARIABLE, RETUNE_VARIABLE, store_folder
from ktool.store.records import GRAPH, SOURCE, TIMING, UNCHECKED, Artifact, Winner
from ktool.store.store import Store
from ktool.targets import target_name
from ktool.variants import Config

if TYPE_CHECKING:
    from ktool.compat.autotuning import Chooser


class InductorServer:
    def __init__(self, chooser: "Chooser") -> None:
        """`chooser` has the winners of the user's own kernels, which go by their `key`."""
        self._chooser = chooser
        self._renewed: set[str] = set()  # keys of the graphs that this run of `autotune` has made

    @property
    def _store(self) -> Store:
        return Store(store_folder())

    def stored_config(self, tuner: Any) -> Config | None:
        with report.harmless(f"look up the winner of {tuner.fn.__name__}"):
            store, (_, device) = self._store, _gpu_of(tuner)
            stored = store.winners_for(tuners_problem(tuner), device)
            if winner := next(filter(stands, stored), None):
                store.touch(winner)
                report.note(report.WINNER, kernel=winner.kernel, key=winner.key)
                return winner.config
            if not stored and (config := inductor_tuners.config_in_inductors_cache(tuner)):
                self._keep_winner(tuner, config, None)
        return None

    def pick(self, tuner: Any, configs: Sequence[Any], args: Sequence[Any]) -> Any:
        return None

    def before_pick(self, tuner: Any, args: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def observed(self, tuner: Any, config: Any, args: Sequence[Any], time_us: float) -> None:
        with report.harmless(f"store the winner of {tuner.fn.__name__}"):
            call = inductor_hooks.traced_call(tuner, args)
            if call and (own := inductor_hooks.own_config(call, config)) and math.isfinite(time_us):
                self._chooser.tuned(call, own, time_us, 0.0)
                self.keep_for_graphs(tuner, config)
                return
            problem, (_, device) = tuners_problem(tuner), _gpu_of(tuner)
            reason = why_no_winner(self._store, problem, device)
            report.note(report.MISS, kernel=problem.kernel, kind="winner", key=problem.key_on(device), reason=reason)
            self._keep_winner(tuner, inductor_tuners.config_values(config), time_us if math.isfinite(time_us) else None)

    def keep_for_graphs(self, tuner: Any, config: Any) -> None:
        """A stored graph is not traced again, so its copy of a user's kernel needs the winner under its own module."""
        if _serves_graphs():
            self._keep_winner(tuner, inductor_tuners.config_values(config), None)

    def _keep_winner(self, tuner: Any, config: Config, time_us: float | None) -> None:
        if self._store.writable:
            self._store.put_winner(Winner(tuners_problem(tuner), *_gpu_of(tuner), config, UNCHECKED, time_us, None))

    def loaded(self, text: str) -> None:
        with report.harmless("store a kernel's source"):
            name, store = inductor_sources.kernel_name(text) or "", self._store
            if recording := os.environ.get(report.RECORD_VARIABLE):
                report.append_line(recording, {"module": name, "source": text})
            if source := self._source(text):
                store.touch(source)
            elif store.writable:
                device = inductor_sources.device_of(text)
                index = device["index"] if isinstance(device["index"], int) else None
                gpu = target_name(device["cc"]), inductor_tuners.gpu_model(index)
                store.put_artifact(Artifact(SOURCE, name, *gpu, inductor_sources.identity(text)), text.encode())

    def lacks(self, kernels: list[str]) -> bool:
        with report.harmless("look up a graph's kernels"):
            return self._store.writable and not all(map(self._source, kernels))
        return False

    def _source(self, text: str) -> Artifact | None:
        name = inductor_sources.kernel_name(text) or ""
        return next(self._store.artifacts(SOURCE, name, inductor_sources.identity(text)), None)

    def has_fusion_time(self, text: str) -> bool:
        return self.recall(fusion_question(text)) is not None

    def recall(self, question: Question) -> dict[str, Any] | None:
        with report.harmless(f"look up the timings of {question.operator}"):
            if not _retunes_all():
                return stored_timings(self._store, question, current_device()[1])
        return None

    def keep(self, question: Question, results: dict[str, Any], *, timed: bool) -> dict[str, Any]:
        with report.harmless(f"store the timings of {question.operator}"):
            target, device = current_device()
            key = digest(question.key, device)
            if timed:
                reason = f"Inductor has not timed its alternatives for these inputs on {device}"
                report.note(report.MISS, kernel=question.operator, kind=TIMING, key=key, reason=reason)
            # If all failed, the machine is the likelier cause.
            if self._store.writable and (len(results) == 1 or set(results.values()) != {None}):
                timing = Artifact(TIMING, question.operator, target, device, key, digest(sorted(results)), "", results)
                # Ranks that went on with their own would each generate other kernels than the next run does.
                self._store.put_artifact(timing, replace=_retunes_all())
                return self.recall(question) or results
        return results

    def stored_graphs(self, cache: str, key: str) -> list[bytes]:
        contents = []
        # A graph has its choices made, and `autotune` is there to look at them.
        for graph in () if RETUNE_VARIABLE in os.environ else self._graphs(cache, key):
            with report.harmless("read a graph"):
                contents.append(self._store.read_blob(graph.content))
                self._store.touch(graph)
        if contents:
            report.note(report.GRAPH)
        return contents

    def keep_graph(self, cache: str, key: str, content: bytes) -> None:
        with report.harmless("store a graph"):
            if _serves_graphs() and self._store.writable and has_gpu():
                if RETUNE_VARIABLE in os.environ and key not in self._renewed:
                    self._renewed.add(key)
                    for older in self._graphs(cache, key):
                        self._store.path(older).unlink(missing_ok=True)
                slot = digest_bytes(content)
                if not any(graph.slot == slot for graph in self._graphs(cache, key)):
                    self._store.put_artifact(Artifact(GRAPH, cache, *current_device(), digest(key), slot), content)

    def _graphs(self, cache: str, key: str) -> list[Artifact]:
        with report.harmless("look up a graph"):
            return list(self._store.artifacts(GRAPH, cache, digest(key))) if _serves_graphs() else []
        return []


def stands(winner: Winner) -> bool:
    """Whether a stored winner is used as it is. `autotune` finds some anew."""
    retuned = os.environ.get(RETUNE_VARIABLE)
    return not retuned or (retuned != "all" and winner.checked != UNCHECKED and bool(winner.search))


def stored_timings(store: Store, question: Question, device: str) -> dict[str, Any] | None:
    for timing in store.artifacts(TIMING, question.operator, digest(question.key, device)):
        if timing.results.keys() >= set(question.alternatives):
            store.touch(timing)
            return timing.results
    return None


def _gpu_of(tuner: Any) -> tuple[str, str]:
    return target_name(tuner.device_props.cc), inductor_tuners.gpu_model(tuner.device_props.index)


def _retunes_all() -> bool:
    return os.environ.get(RETUNE_VARIABLE) == "all"


def _serves_graphs() -> bool:
    return os.environ.get(GRAPHS_VARIABLE) == "1"
