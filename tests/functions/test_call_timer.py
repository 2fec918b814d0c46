"""Timing a whole call, on a model of a stream in which the host and the GPU each have a clock."""

import contextlib
import types

import pytest
import torch

from ktool.compat import gpu
from ktool.tune.worker import call_timer

LAUNCH, ROUND_TRIP = 20, 5  # microseconds of the host's


class Stream:
    def __init__(self):
        self.host = self.idle_from = 0.0

    def queue(self, microseconds):
        self.idle_from = max(self.idle_from, self.host) + microseconds
        return self.idle_from

    def launch(self, microseconds):
        self.host += LAUNCH
        self.queue(microseconds)

    def work_on_the_host(self, microseconds):
        for _ in range(microseconds // 10):
            self.step()

    def step(self):
        self.host += 10

    def wait(self):
        self.host = max(self.host, self.idle_from) + ROUND_TRIP


@pytest.fixture
def stream(monkeypatch):
    stream = Stream()

    class Event:
        def __init__(self, enable_timing): ...

        def record(self, on):
            self.time = on.queue(0)

        def query(self):
            return self.time <= stream.host

        def elapsed_time(self, end):
            return (end.time - self.time) / 1000

    stand_ins = {"Event": Event, "current_stream": lambda: stream, "stream": contextlib.nullcontext}
    for name, value in (stand_ins | {"synchronize": stream.wait}).items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(gpu, "keep_busy", stream.queue)
    monkeypatch.setattr(call_timer, "time", types.SimpleNamespace(perf_counter=lambda: stream.host / 1e6))
    return stream


def timed(call, typical_call=None):
    return call_timer.microseconds_of(call_timer.CallTimer(tuple, typical_call or call).time(call))


@pytest.mark.parametrize("typical_call", [None, tuple], ids=["as expected", "slower than expected"])
def test_the_hosts_time_between_launches_is_not_counted(stream, typical_call):
    def call():
        for _ in range(10):
            stream.launch(30)
            stream.work_on_the_host(100)

    assert timed(call, typical_call) == pytest.approx(300)


@pytest.mark.parametrize("clock", [0.7, 1, 1.4])
def test_calls_in_a_row_share_a_head_start_at_any_clock_and_each_is_prepared(stream, monkeypatch, clock):
    idled, steps = [], []

    def call():
        steps.append("call")
        stream.work_on_the_host(1000)
        stream.launch(30)

    monkeypatch.setattr(
        gpu, "keep_busy", lambda microseconds: (idled.append(microseconds), stream.queue(microseconds / clock))
    )
    timer = call_timer.CallTimer(lambda: steps.append("prepare"), call)
    assert [call_timer.microseconds_of(timer.time(call)) for _ in range(50)] == pytest.approx([30] * 50)
    assert steps == ["prepare", "call"] * (len(steps) // 2)
    assert sum(idled) < 1.5 * stream.host


def test_a_read_midway_adds_its_round_trip_and_none_of_the_hosts_work_after_it(stream):
    def call():
        stream.launch(40)
        stream.wait()
        stream.work_on_the_host(900)
        stream.launch(7)
        stream.wait()
        stream.work_on_the_host(500)

    assert timed(call) == pytest.approx(47 + 2 * ROUND_TRIP)
