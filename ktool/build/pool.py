"""Building orders in parallel, each at most once."""

import re
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

from ktool.build.plans import Order, Shown
from ktool.errors import DamageError
from ktool.progress import Progress
from ktool.store.journal import Journal
from ktool.store.records import FAILED, Binary, Verdict
from ktool.store.store import Store
from ktool.workers import NO_GPU, Crew, Worker, WorkerLostError

COMPILED = "compiled"
CACHED = "cached"
PLANNED = "planned"

_ACTIVITY = "Compiling"
_COMPILER = "ktool.build.compiler"


@dataclass(frozen=True)
class BuildOptions:
    jobs: int
    timeout: float  # for one variant
    dry_run: bool = False


@dataclass(frozen=True)
class Built:
    binary: Binary
    origin: str  # COMPILED, CACHED or PLANNED
    shown: Shown | None = None  # for an order that is watched

    @property
    def status(self) -> str:
        return self.binary.verdict.status if self.binary.verdict else self.origin

    @property
    def reason(self) -> str | None:
        return self.binary.verdict.reason if self.binary.verdict else None


class CompilePool:
    """Each thread waits on a compiler process of its own, so a crash or a hang costs that one variant."""

    def __init__(self, store: Store, crew: Crew, options: BuildOptions, progress: Progress) -> None:
        self._store, self._crew, self._options, self._progress = store, crew, options, progress
        self._threads = ThreadPoolExecutor(options.jobs)
        self._idle: list[Worker] = []
        self._futures: dict[tuple[str, str], Future[Built]] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def submit(self, order: Order) -> "Future[Built]":
        with self._lock:
            future = self._futures.get(order.variant.identity)
            if future is None or future.cancelled():
                future = self._futures[order.variant.identity] = self._threads.submit(self._build, order)
                self._progress.expect(_ACTIVITY, 1)
                future.add_done_callback(lambda _: self._progress.advance(_ACTIVITY))
        return future

    @property
    def compiled(self) -> int:
        """How many variants have been through a compiler."""
        done = [f for f in self._futures.values() if f.done() and not f.cancelled() and not f.exception()]
        return sum(future.result().origin == COMPILED for future in done)

    def shown(self, built: Built) -> Shown | None:
        if built.shown or not built.binary.files:
            return built.shown
        return Shown(self._store.read_files(built.binary))

    def _build(self, order: Order) -> Built:
        if binary := self._stored(order):
            return Built(binary, CACHED)
        if self._options.dry_run:
            return Built(Binary(order.variant, order.config), PLANNED)
        worker = self._worker()
        try:
            binary, files, will_repeat, shown = worker.call("compile", order, timeout=self._options.timeout)
        except WorkerLostError as lost:
            verdict = Verdict(FAILED, _loss(order, lost, worker.output))
            return self._not_stored(order, Binary(order.variant, order.config, verdict))
        self._idle.append(worker)
        if not will_repeat:
            return self._not_stored(order, binary)
        return Built(self._store.put_binary(binary, files, order.recipe), COMPILED, shown)

    def _not_stored(self, order: Order, binary: Binary) -> Built:
        """Such a failure is tried again next time. Until then, `ktool repro` can have it."""
        with self._lock:
            Journal(self._store).put_failure(binary, order.recipe)
        return Built(binary, COMPILED)

    def _stored(self, order: Order) -> Binary | None:
        try:
            binary = self._store.binary(order.variant)
            if binary:
                self._store.read_files(binary)
        except DamageError:
            return None
        if binary and not self._options.dry_run:
            self._store.touch(binary)
        return binary

    def _worker(self) -> Worker:
        try:
            return self._idle.pop()
        except IndexError:
            return self._crew.start(f"{_COMPILER}:Compiler", environment=NO_GPU, preload=_COMPILER, logged=True)


def _loss(order: Order, lost: WorkerLostError, output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    complaints = [line for line in lines if re.search("error|assert|unreachable", line, re.IGNORECASE)]
    said = "".join(f": {line[:300]}" for line in complaints[:1] or lines[-1:])
    advice = ". --compile-timeout allows longer." if lost.timed_out else said
    return order.in_users_terms(f"{order.place}: the compiler {lost}{advice}")
