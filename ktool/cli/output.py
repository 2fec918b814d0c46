"""Results on stdout; progress, notes and errors on stderr. Text is never read as markup."""

import contextlib
import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ktool.progress import Progress

_LOG_INTERVAL = 15  # seconds between progress lines where there is no terminal
_STYLES = {"compiled": "green", "cached": "dim", "planned": "cyan", "unusable": "yellow", "failed": "red"}
_STYLES |= {"ok": "green", "problem": "red"}

_stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    _stderr.print(message)


def note(message: str) -> None:
    _stderr.print(Text.assemble(("note: ", "bold cyan"), message))


def warning(message: str) -> None:
    _stderr.print(Text.assemble(("warning: ", "bold yellow"), message))


def error(message: str) -> None:
    _stderr.print(Text.assemble(("error: ", "bold red"), message))


def document(value: Any) -> None:
    print(json.dumps(value, indent=2))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()) -> None:
    """Print nothing if there are no rows. Into a file or a pipe, each row stays on one line."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        grid.add_column(heading, justify="right" if heading in numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(str(cell), _STYLES.get(str(cell), "")) for cell in row))
    if grid.row_count and sys.stdout.isatty():
        Console().print(grid)
    elif grid.row_count:
        console = Console(width=10_000)
        with console.capture() as captured:
            console.print(grid)
        print("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextlib.contextmanager
def progress() -> Iterator[Progress]:
    if not _stderr.is_terminal:
        yield _Counts()
        return
    from rich import progress as bars

    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=_stderr, transient=True, redirect_stdout=False) as display:
        yield _Bars(display)


class _Counts:
    """Progress as a plain line now and then, for logs."""

    def __init__(self) -> None:
        self._total: Counter[str] = Counter()
        self._done: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._shown = time.monotonic()

    def expect(self, activity: str, steps: int) -> None:
        with self._lock:
            self._total[activity] += steps
            self._show(activity)

    def advance(self, activity: str, steps: int = 1) -> None:
        with self._lock:
            self._done[activity] += steps
            self._show(activity)

    def announce(self, message: str) -> None:
        say(message)

    def _show(self, activity: str) -> None:
        if time.monotonic() - self._shown >= _LOG_INTERVAL:
            self._shown = time.monotonic()
            say(f"{activity}: {self._done[activity]} of {self._total[activity]}")


class _Bars(_Counts):
    def __init__(self, display: Any) -> None:
        super().__init__()
        self._display = display
        self._tasks: dict[str, Any] = {}

    def _show(self, activity: str) -> None:
        if activity not in self._tasks:
            self._tasks[activity] = self._display.add_task(activity)
        self._display.update(self._tasks[activity], total=self._total[activity], completed=self._done[activity])
