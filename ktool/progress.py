"""How long jobs tell the command line what is going on."""

from typing import Protocol


class Progress(Protocol):
    """May be called from any thread."""

    def expect(self, activity: str, steps: int) -> None: ...

    def advance(self, activity: str, steps: int = 1) -> None: ...

    def announce(self, message: str) -> None: ...
