"""The first thing that runs in each Python process of a script that is being captured or tuned.

A process that never imports torch or Triton should pay next to nothing, so the imports here are late.
"""

from __future__ import annotations

import atexit
import gc
import sys

from ktool.compat.imports import before_import, when_imported
from ktool.sandbox import audit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ktool.workers.attached import Attachment


class _Process:
    def __init__(self, address: str) -> None:
        self._address = address
        self._attachment: Attachment | None = None
        self._set_up: Callable[[], None] | None = None

    def watch_for(self, name: str) -> None:
        """The import that comes first decides when the service is set up: at its end, with all of it loaded."""

        def wait_for_turn() -> None:
            if self._set_up is None:  # Before torch is loaded, a rank that waits takes hardly any memory.
                self._set_up = self._attached().wait_for_turn()
                when_imported(name, lambda module: self._start(name))

        before_import(name, wait_for_turn)

    def _attached(self) -> Attachment:
        from ktool.workers.attached import Attachment

        self._attachment = self._attachment or Attachment(self._address)
        return self._attachment

    def _start(self, first_import: str) -> None:
        from ktool.compat.programs import at_end_of_any_process, read_settings_on_import

        assert self._set_up
        if "triton" not in sys.modules:  # Triton 3.9 would report its own frozen objects as leaks.
            gc.freeze()  # Python's exit would walk all of torch's objects several times, for half a second.
        self._set_up()
        at_end_of_any_process(self._attached().finish)
        if first_import != "triton":
            read_settings_on_import()

    def end(self) -> None:
        if self._attachment:
            self._attachment.finish()
        # Python leaves it here, whichever hook the program has set to show it.
        if isinstance(error := getattr(sys, "last_value", None), Exception):
            from ktool.errors import failure_in_user_code
            from ktool.workers.attached import Failure, exit_quietly

            if self._attached().ask(Failure(failure_in_user_code(error))):
                exit_quietly()
        elif self._attachment:
            from ktool.workers.attached import Leave

            self._attachment.ask(Leave())


def start(address: str) -> None:
    audit.install_if_asked()
    process = _Process(address)
    atexit.register(process.end)  # It is the first, so it runs after the program's own.
    process.watch_for("torch")
    process.watch_for("triton")
