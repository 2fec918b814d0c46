"""Timing all the GPU's work in one call of a function, without the host's share. This runs in a worker."""

import functools
import math
import sys
import time
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from ktool.compat import gpu
from ktool.compat.patching import hide_from_dynamo

_SHORTEST_HEAD_START, _LONGEST_HEAD_START = 300e-6, 50e-3  # seconds
# Of a head start. The GPU idles by counting cycles, so at a high clock it is done early.
_SURELY_IDLE = 0.6

_Step: TypeAlias = Callable[[], object]
# Pairs of events. The GPU works without a gap between the two of a pair.
Stretches: TypeAlias = list[tuple[Any, Any]]


def microseconds_of(stretches: Stretches) -> float:
    """Synchronise first."""
    return float(sum(start.elapsed_time(end) for start, end in stretches) * 1000)


class CallTimer:
    """The GPU idles while the host queues a call's work, and then runs it all with no gaps, between two events."""

    def __init__(self, prepare: _Step, typical_call: _Step) -> None:
        """`prepare` runs before each call, and is not timed."""
        self._prepare, self._stream = prepare, torch.cuda.current_stream()
        self._last_begun = -math.inf
        seconds = min(self._seconds_on_the_host(typical_call) for _ in range(2))
        self._head_start = min(max(2 * seconds, _SHORTEST_HEAD_START), _LONGEST_HEAD_START)
        self._host_can_lead = any(self._in_one_stretch(typical_call) for _ in range(3))

    def time(self, call: _Step) -> Stretches:
        """This may call it twice."""
        return (self._host_can_lead and self._in_one_stretch(call)) or self._in_several_stretches(call)

    def _seconds_on_the_host(self, call: _Step) -> float:
        self._prepare()
        torch.cuda.synchronize()
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    def _in_one_stretch(self, call: _Step) -> Stretches:
        """Empty if the GPU got to the call's work before the host had queued it all."""
        self._prepare()
        # The host still has the lead that it had at the last call, less the time that has passed since.
        start, end = self._begin(min(time.perf_counter() - self._last_begun, self._head_start))
        call()
        end.record(self._stream)
        return [] if start.query() else [(start, end)]

    def _in_several_stretches(self, call: _Step) -> Stretches:
        """For a host that waits for a value, or is slow. Whenever the GPU catches up, the rest gets a new head start.

        Python's profiler sees every call and return, so no list is needed of the operators that wait for the GPU.
        """
        self._prepare()
        stretches, outer = [self._begin(self._head_start)], sys.getprofile()
        sys.setprofile(functools.partial(self._look, stretches))
        try:
            call()
        finally:
            sys.setprofile(outer)
        stretches[-1][1].record(self._stream)
        return stretches

    @hide_from_dynamo
    def _look(self, stretches: Stretches, frame: object, event: str, argument: object) -> None:
        start, end = stretches[-1]
        if time.perf_counter() - self._last_begun > _SURELY_IDLE * self._head_start and start.query():
            end.record(self._stream)
            stretches.append(self._begin(self._head_start))

    def _begin(self, idle_seconds: float) -> tuple[Any, Any]:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._last_begun = time.perf_counter()
        with torch.cuda.stream(self._stream):
            gpu.keep_busy(idle_seconds * 1e6)
        start.record(self._stream)
        return start, end
