"""Serving and keeping the timings by which Inductor decides what code to generate."""

from typing import Any

from ktool.compat.gpu import current_gpu
from ktool.compat.inductor_timings import Question
from ktool.digests import digest
from ktool.serve import events
from ktool.serve.mode import retunes_all, use
from ktool.store.opening import open_store
from ktool.store.records import TIMING, Artifact, now
from ktool.store.store import Store


class TimingServer:
    def recall(self, question: Question) -> dict[str, Any] | None:
        with events.harmless(f"look up the timings of {question.operator}"):
            if not retunes_all():
                return stored_timings(open_store(), question, current_gpu()[1])
        return None

    def keep(self, question: Question, results: dict[str, Any], *, timed: bool) -> dict[str, Any]:
        with events.harmless(f"store the timings of {question.operator}"):
            target, device = current_gpu()
            key = digest(question.key, device)
            if timed:
                reason = f"Inductor has not timed its alternatives for these inputs on {device}"
                events.note(events.MISS, kernel=question.operator, kind=TIMING, key=key, reason=reason)
            # If all failed, the machine is the likelier cause.
            if open_store().writable and (len(results) == 1 or set(results.values()) != {None}):
                place = question.operator, target, device, key, digest(sorted(results))
                timing = Artifact(TIMING, *place, results=results, measured=now())
                # Ranks that went on with their own would each generate other kernels than the next run does.
                open_store().put_artifact(timing, replace=retunes_all())
                use(open_store(), timing)
                return self.recall(question) or results
        return results


def stored_timings(store: Store, question: Question, device: str) -> dict[str, Any] | None:
    for timing in store.artifacts(TIMING, question.operator, digest(question.key, device)):
        if timing.results.keys() >= set(question.alternatives):
            use(store, timing)
            return timing.results
    return None
