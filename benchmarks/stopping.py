"""How soon a build ends after Ctrl-C or SIGTERM, workers and all."""

import contextlib
import random
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import WORKLOADS, Row, Sandbox, in_turns, require, spelled


def stop_builds(folder: Path) -> Iterator[Row]:
    moments = random.Random(0)
    for number in (signal.SIGINT, signal.SIGTERM):
        stop = partial(_time_to_stop, folder, moments)
        ours, killed = in_turns(8, partial(stop, number), partial(stop, signal.SIGKILL))
        yield Row(
            f"Stopping a build with {number.name}; with SIGKILL",
            spelled(max(ours)),
            spelled(max(killed)),
            "the slowest",
        )


def _time_to_stop(folder: Path, moments: random.Random, number: int) -> float:
    sandbox, command = Sandbox(folder), [sys.executable, "-m", "ktool", "compile", str(WORKLOADS / "matmul.toml")]
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    variables = sandbox.environment | {"TMPDIR": str(sandbox.folder)}
    with subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL, preexec_fn=heed_interrupts) as process:
        time.sleep(moments.uniform(0.3, 8))
        require(process.poll() is None, "the build is still running")
        started = time.perf_counter()
        process.send_signal(number)
    while _has_workers(sandbox.store):
        time.sleep(0.01)
    return time.perf_counter() - started


def _has_workers(store: Path) -> bool:
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"={store}\0".encode() in path.read_bytes():
                return True
    return False
