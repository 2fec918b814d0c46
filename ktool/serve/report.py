"""What serving did. Each process appends events to one file, and `ktool run` adds them up."""

import contextlib
import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ktool.errors import describe

EVENTS_VARIABLE = "KTOOL_EVENTS"
RECORD_VARIABLE = "KTOOL_RECORD"

SERVED = "served"
COMPILED = "compiled"
TRIAL = "trial"
WINNER = "winner"
LOAN = "loan"
GRAPH = "graph"
MISS = "miss"
USED = "used"  # under `autotune`, a choice that belongs in the lock file
WARNING = "warning"
BLIND = "blind"  # ktool could not watch a process, so its counts are not to be trusted

HOST_BUILD = "Triton built its host module"

_warned: set[str] = set()


def append_line(path: str, value: Any) -> None:
    """One write to a file opened for appending, so that lines from different processes do not mix."""
    with contextlib.suppress(OSError), Path(path).open("ab", buffering=0) as file:
        file.write(json.dumps(value).encode() + b"\n")


def note(event: str, **details: Any) -> None:
    if path := os.environ.get(EVENTS_VARIABLE):
        append_line(path, {"event": event, **details})


def choices_used(path: Path) -> list[str]:
    """Their names in the store."""
    return list(dict.fromkeys(details["name"] for event, _, details in _events(path) if event == USED))


def warn(message: str, event: str = WARNING) -> None:
    if message not in _warned:
        _warned.add(message)
        note(event, message=message)
        if EVENTS_VARIABLE not in os.environ:
            sys.stderr.write(f"ktool: warning: {message}\n")


@contextlib.contextmanager
def harmless(doing: str, event: str = WARNING) -> Iterator[None]:
    """Turn any failure inside into a warning, so that the program goes on as it would without ktool."""
    try:
        yield
    except Exception as error:
        warn(f"could not {doing}: {describe(error)}", event)


@dataclass
class Report:
    served: int = 0
    compiled: int = 0
    trials: int = 0
    winners: int = 0
    graphs: int = 0
    winners_served: list[dict[str, Any]] = field(default_factory=list)  # each distinct one's kernel and key
    misses: list[dict[str, Any]] = field(default_factory=list)
    loans: list[dict[str, Any]] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)  # all that Triton asked for
    warnings: list[str] = field(default_factory=list)
    watched: bool = True

    @property
    def out_of_date(self) -> bool:
        return bool(self.compiled or self.trials or not self.watched)


def read_report(path: Path) -> Report:
    counts: Counter[str] = Counter()
    distinct: defaultdict[str, dict[bytes, Any]] = defaultdict(dict)
    for event, line, details in _events(path):
        counts[event] += 1
        distinct[event][line] = details
    return Report(
        served=counts[SERVED],
        compiled=counts[COMPILED],
        trials=counts[TRIAL],
        winners=counts[WINNER],
        graphs=counts[GRAPH],
        winners_served=list(distinct[WINNER].values()),
        misses=list(distinct[MISS].values()),
        loans=list(distinct[LOAN].values()),
        kernels=sorted({details["kernel"] for event in (SERVED, MISS) for details in distinct[event].values()}),
        warnings=[details["message"] for event in (BLIND, WARNING) for details in distinct[event].values()],
        watched=not counts[BLIND],
    )


def _events(path: Path) -> Iterator[tuple[str, bytes, dict[str, Any]]]:
    with path.open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):  # a process was killed in the middle of a line
                details = json.loads(line)
                yield details.pop("event"), line, details
