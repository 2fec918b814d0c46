"""Running a user's program inside a worker as Python would run it alone."""

from __future__ import annotations

import atexit
import builtins
import sys
import threading
from typing import Any


def read_settings_on_import() -> None:
    """Triton reads TRITON_DEBUG once, on import, and a worker imports it before the script can set that."""
    stock = builtins.__import__

    def watch(name: str, globals: Any = None, *args: Any, **kwargs: Any) -> Any:
        if name.partition(".")[0] == "triton" and not (globals or {}).get("__name__", "").startswith("ktool."):
            builtins.__import__ = stock
            sys.modules["triton"].knobs.refresh_knobs()
        return stock(name, globals, *args, **kwargs)

    builtins.__import__ = watch


def finish_program() -> None:
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
