"""Tables on stdout. In a narrow window their cells fold between words; in a narrower one each row becomes a block."""

import itertools
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence

import typer

from ktool.cli import streams

_GAP = "  "
_COLOURS = {"compiled": "green", "tuned": "green", "ok": "green", "planned": "cyan", "cached": "bright_black"}
_COLOURS |= {"unusable": "yellow", "partial": "yellow", "failed": "red", "problem": "red"}

_Row = Sequence[str]


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], numeric: Collection[str] = ()) -> None:
    """Print nothing if there are no rows, and leave out a column that is empty."""
    cells = [tuple(map(str, row)) for row in rows]
    if not cells:
        return
    filled = [any(column) for column in zip(*cells, strict=True)]
    headings, *cells = (tuple(itertools.compress(row, filled)) for row in (headings, *cells))
    window, is_numeric = streams.window_width(), [heading in numeric for heading in headings]
    widths = _widths(headings, cells, is_numeric, window)
    lines = _grid(headings, cells, is_numeric, widths) if widths else _blocks(headings, cells, window or 0)
    sys.stdout.writelines(line.rstrip() + "\n" for line in lines)


def _widths(headings: _Row, rows: Sequence[_Row], is_numeric: Sequence[bool], window: int | None) -> list[int] | None:
    """None if the window cannot hold the columns without breaking a word."""
    columns = [{heading, *(row[n] for row in rows)} for n, heading in enumerate(headings)]
    widths = [max(len(line) for cell in column for line in cell.split("\n")) for column in columns]
    excess = sum(widths) + len(_GAP) * (len(widths) - 1) - window if window else 0
    if excess <= 0:
        return widths
    least = [
        max(*map(len, heading.split()), *(_longest_piece(row[n], whole=is_numeric[n]) for row in rows))
        for n, heading in enumerate(headings)
    ]
    if excess > sum(widths) - sum(least):
        return None
    for _ in range(excess):
        widths[max(range(len(widths)), key=lambda n: widths[n] - least[n])] -= 1
    return widths


def _longest_piece(cell: str, *, whole: bool) -> int:
    return len(cell) if whole else max(map(len, cell.split()), default=0)


def _grid(headings: _Row, rows: Sequence[_Row], is_numeric: Sequence[bool], widths: Sequence[int]) -> Iterator[str]:
    def padded(text: str, column: int, is_heading: bool) -> str:
        padding = " " * (widths[column] - len(text))
        text = _styled(text, is_heading=is_heading)
        return padding + text if is_numeric[column] else text + padding

    for row in (headings, *rows):
        for line in itertools.zip_longest(*map(_folded, row, widths), fillvalue=""):
            yield _GAP.join(padded(text, column, row is headings) for column, text in enumerate(line))


def _blocks(headings: _Row, rows: Sequence[_Row], window: int) -> Iterator[str]:
    indent = max(map(len, headings))
    for number, row in enumerate(rows):
        yield from [""] * bool(number)
        for heading, cell in zip(headings, row, strict=True):
            for n, text in enumerate(_folded(cell, max(window - indent - len(_GAP), 1)) if cell else ()):
                label = "" if n else heading
                yield _styled(label, is_heading=True) + " " * (indent - len(label)) + _GAP + _styled(text)


def _folded(cell: str, width: int) -> list[str]:
    if len(cell) <= width:
        return cell.split("\n")
    return [part for line in cell.split("\n") for part in textwrap.wrap(line, width, break_on_hyphens=False)]


def _styled(text: str, *, is_heading: bool = False) -> str:
    if not (text and streams.coloured_results() and (is_heading or text in _COLOURS)):
        return text
    return typer.style(text, bold=True) if is_heading else typer.style(text, fg=_COLOURS[text])
