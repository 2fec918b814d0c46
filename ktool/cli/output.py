"""Results on stdout; progress, notes and errors on stderr. Text is never read as markup."""

import contextlib
import functools
import itertools
import json
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ktool.progress import Progress

if TYPE_CHECKING:
    from rich.console import Console

_LOG_INTERVAL = 15  # seconds between progress lines where there is no terminal
_MOST_STYLED_ROWS = 1000  # rich takes about a millisecond for each
_STYLES = {"compiled": "green", "cached": "dim", "planned": "cyan", "unusable": "yellow", "failed": "red"}
_STYLES |= {"ok": "green", "problem": "red"}


@functools.cache
def _terminal() -> "Console | None":
    """stderr, if that takes styles. Otherwise rich is not imported, which is much of a short command's time."""
    if not (sys.stderr.isatty() or os.environ.get("FORCE_COLOR")):
        return None
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str, label: str = "", style: str = "") -> None:
    sys.stdout.flush()  # where both go to one log, they stay in order
    if terminal := _terminal():
        from rich.text import Text

        terminal.print(Text.assemble((label, style), message))
    else:
        sys.stderr.write(f"{label}{message}\n")


def note(message: str) -> None:
    say(message, "note: ", "bold cyan")


def warning(message: str) -> None:
    say(message, "warning: ", "bold yellow")


def error(message: str) -> None:
    say(message, "error: ", "bold red")


def document(value: Any) -> None:
    pieces = json.JSONEncoder(indent=2).iterencode(value)
    while text := "".join(itertools.islice(pieces, 10_000)):  # all at once, a long listing would take much memory
        sys.stdout.write(text)
    print()


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()) -> None:
    """Print nothing if there are no rows. Into a file or a pipe, no row is folded."""
    cells = [tuple(map(str, row)) for row in rows]
    if cells:
        is_styled = sys.stdout.isatty() and len(cells) <= _MOST_STYLED_ROWS
        (_styled_table if is_styled else _plain_table)(headings, cells, numeric)


def _styled_table(headings: Sequence[str], rows: list[tuple[str, ...]], numeric: Sequence[str]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        grid.add_column(heading, justify="right" if heading in numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in row))
    Console().print(grid)


def _plain_table(headings: Sequence[str], rows: list[tuple[str, ...]], numeric: Sequence[str]) -> None:
    split = (itertools.zip_longest(*(cell.split("\n") for cell in row), fillvalue="") for row in rows)
    lines = [tuple(headings), *itertools.chain.from_iterable(split)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(headings))]
    pattern = "  ".join(
        f"{{:{'>' if h in numeric else '<'}{width}}}" for h, width in zip(headings, widths, strict=True)
    )
    sys.stdout.writelines(pattern.format(*line).rstrip() + "\n" for line in lines)


@contextlib.contextmanager
def progress() -> Iterator[Progress]:
    if not (terminal := _terminal()):
        yield _Counts()
        return
    from rich import progress as bars

    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=terminal, transient=True, redirect_stdout=False) as display:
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
