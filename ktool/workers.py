"""Worker processes for code that can abort or hang: user modules, the compiler and GPU trials."""

import contextlib
import fcntl
import functools
import importlib
import multiprocessing
import multiprocessing.forkserver
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

from ktool.errors import DismissedError, KtoolError
from ktool.settings import SERVE_VARIABLE, WORKER_VARIABLE
from ktool.units import format_duration

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}

_Result = TypeVar("_Result")


class WorkerLostError(KtoolError):
    """The worker died, or was killed for taking too long."""

    def __init__(self, cause: str, *, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.timed_out = timed_out


class Callee(Protocol):
    """A worker, on this machine or another."""

    def call(
        self, method: str, *args: Any, timeout: float | None = None, answer: Callable[[Any], Any] | None = None
    ) -> Any: ...

    def kill(self) -> None: ...


class Crew:
    """The workers of one job and their scratch folder. Leaving the `with` block ends both, whatever is running."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="ktool-", ignore_cleanup_errors=True)
        self.scratch = Path(self._folder.name)
        self._workers: list[Worker] = []
        self._lock = threading.Lock()
        self._dismissed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._dismissed = True
        for worker in self._workers:
            worker.dismiss()
        self._folder.cleanup()

    def start(
        self, service: str, *args: Any, environment: Mapping[str, str] = {}, preload: str = "", logged: bool = False
    ) -> "Worker":
        """Start a process that holds `service(*args)`, where `service` is written `module:Class`.

        With `preload`, it is forked from a server that has imported that module. Its output goes to stderr or,
        if `logged`, to `Worker.output`.
        """
        with self._lock:
            if self._dismissed:
                raise DismissedError
            log = self.scratch / f"{len(self._workers)}.log" if logged else None
            # Nothing that a worker makes up or half finishes may reach the user's own caches.
            private = {
                "TRITON_CACHE_DIR": str(self.scratch / "triton"),
                "TORCHINDUCTOR_CACHE_DIR": str(self.scratch / "inductor"),
                "FLAGGEMS_CACHE_DIR": str(self.scratch / f"flaggems-{len(self._workers)}"),
                "TMPDIR": str(self.scratch),
                WORKER_VARIABLE: "1",
            }
            self._workers.append(Worker(service, args, {**private, **environment}, preload, log))
            return self._workers[-1]


class Worker:
    """One object in another process. One thread at a time may call it."""

    def __init__(
        self, service: str, args: tuple[Any, ...], environment: dict[str, str], preload: str, log: Path | None
    ) -> None:
        context = _context(preload)
        self._log, self._is_killed, self._is_dismissed = log, False, False
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, service, args, environment, log))
        self._process.start()
        theirs.close()

    def call(
        self, method: str, *args: Any, timeout: float | None = None, answer: Callable[[Any], Any] | None = None
    ) -> Any:
        """Call a method of the service. `answer` replies to what it passes to `ask_parent`, and may call it again."""
        if self._log:
            self._log.write_bytes(b"")
        message: tuple[str, Any] | None = "call", (method, args)
        started = time.monotonic()
        while True:
            kind, value = self._exchange(message, timeout, time.monotonic() - started)
            if kind == "return":
                return value
            if kind == "raise":
                raise value
            reply = answer(value) if answer else None
            message = ("answer", reply) if kind == "ask" else None

    def _exchange(self, message: Any, timeout: float | None, spent: float) -> Any:
        try:
            if message:
                self._pipe.send(message)
            if self._pipe.poll(timeout and max(timeout - spent, 0)):
                return self._pipe.recv()
        except (EOFError, OSError):
            if self._is_dismissed:
                raise DismissedError from None
            self._process.join(1)
            code = self._process.exitcode
            self.kill()
            ending = (
                f"was killed by {signal.Signals(-code).name}" if code and code < 0 else f"exited with status {code}"
            )
            raise WorkerLostError(ending) from None
        self.kill()
        raise WorkerLostError(f"did not finish within {format_duration(timeout or 0)}", timed_out=True)

    @property
    def output(self) -> str:
        """What the last call printed."""
        return self._log.read_text(errors="replace") if self._log else ""

    @property
    def is_alive(self) -> bool:
        return not self._is_killed and bool(self._process.is_alive())

    def dismiss(self) -> None:
        self._is_dismissed = True
        self.kill()

    def kill(self) -> None:
        """End the worker and whatever it started."""
        self._is_killed = True
        if self._process.is_alive():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()


def start_fork_server(preload: str) -> None:
    """Let the server for `preload` do its imports now, while the caller has other things to wait for."""
    _context(preload)
    multiprocessing.forkserver.ensure_running()


def _context(preload: str) -> Any:
    # Both take effect as Python starts or imports Triton, before a worker could unset them.
    for inherited in (SERVE_VARIABLE, "TRITON_INTERPRET"):
        os.environ.pop(inherited, None)
    if preload:
        multiprocessing.set_forkserver_preload([preload])
    return multiprocessing.get_context("forkserver" if preload else "spawn")


class _Servant:
    """The worker's end of the pipe."""

    def __init__(self, pipe: "Connection[Any, Any]", service: str, args: tuple[Any, ...], log: Path | None) -> None:
        self.pipe, self.log = pipe, log
        self.lock, self.pid = threading.RLock(), os.getpid()
        self._service, self._args = service, args

    @functools.cached_property
    def _instance(self) -> Any:
        module, _, name = self._service.partition(":")
        return getattr(importlib.import_module(module), name)(*self._args)

    def preload(self) -> None:
        """Import the service's module while the caller is still busy. A failure is reported by the first call."""
        with contextlib.suppress(Exception):
            importlib.import_module(self._service.partition(":")[0])

    def serve_until_answered(self) -> Any:
        while True:
            kind, value = self.pipe.recv()
            if kind == "answer":
                return value
            reply = self._reply_to(*value)
            sys.stdout.flush()
            sys.stderr.flush()
            self.pipe.send(reply)

    def _reply_to(self, method: str, args: tuple[Any, ...]) -> tuple[str, Any]:
        try:
            return "return", getattr(self._instance, method)(*args)
        except KtoolError as error:
            return "raise", error
        except Exception:
            return "raise", KtoolError(f"a worker failed, which is a bug in ktool:\n{traceback.format_exc()}")


_servant: _Servant


def ask_parent(question: Any) -> Any:
    """From inside a call: send `question` to the caller's `answer` and wait for the reply."""
    with _servant.lock:
        _servant.pipe.send(("ask", question))
        return _servant.serve_until_answered()


def tell_parent(news: Any) -> None:
    """As `ask_parent`, with no reply to wait for. In a process that user code has forked, it does nothing."""
    if os.getpid() == _servant.pid:
        with _servant.lock:
            _servant.pipe.send(("tell", news))


def in_a_fork(action: Callable[[], _Result]) -> _Result:
    """From inside a call: run `action` in a copy of this process. If that dies, this one dies the same way."""
    with tempfile.TemporaryFile() as result:
        if not (child := os.fork()):
            try:
                pickle.dump(action(), result)
                result.flush()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code < 0:
            os.kill(os.getpid(), -code)
        if code or not result.tell():
            os._exit(code)
        result.seek(0)
        value: _Result = pickle.load(result)
        return value


def own_output() -> str:
    """From inside a call: what it has printed so far, C++ diagnostics included."""
    sys.stderr.flush()
    return _servant.log.read_text(errors="replace") if _servant.log else ""


def _serve(
    pipe: "Connection[Any, Any]", service: str, args: tuple[Any, ...], environment: dict[str, str], log: Path | None
) -> None:
    global _servant
    _servant = _Servant(pipe, service, args, log)
    os.set_inheritable(pipe.fileno(), False)
    _die_with_parent()
    multiprocessing.set_start_method(None, force=True)  # user code gets the default, not the one that started this
    os.environ.update(environment)
    if log:
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.dup2(2, 1)
    _servant.preload()
    with contextlib.suppress(EOFError, ConnectionError):
        _servant.serve_until_answered()


def _die_with_parent() -> None:
    """Have the kernel kill this process group when the parent goes, which works even while C++ holds the GIL."""
    os.setsid()
    parent = multiprocessing.parent_process()
    assert parent is not None
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, fcntl.fcntl(parent.sentinel, fcntl.F_GETFL) | os.O_ASYNC)
