"""How long jobs tell the command line what is going on."""

from collections.abc import Collection, Iterator
from typing import Protocol, TypeVar

_Step = TypeVar("_Step")


class Progress(Protocol):
    """May be called from any thread."""

    def expect(self, activity: str, steps: int) -> None:
        """A negative number takes back steps that will not be done after all."""

    def advance(self, activity: str, steps: int = 1) -> None: ...

    def remark(self, activity: str, text: str) -> None:
        """Show `text` beside the activity's count, in place of any earlier remark."""

    def announce(self, message: str) -> None: ...

    def note(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def detail(self, message: str) -> None:
        """One step, for those who want to see each."""


def tracked(steps: Collection[_Step], activity: str, progress: Progress | None) -> Iterator[_Step]:
    if progress:
        progress.expect(activity, len(steps))
    for step in steps:
        yield step
        if progress:
            progress.advance(activity)
