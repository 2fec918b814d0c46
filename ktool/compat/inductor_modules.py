"""Running the Python that Inductor has written: kernel modules, wrappers and `fx_graph_runnable.py`."""

from typing import Any

from ktool.compat import inductor_sources


def load_kernel(text: str) -> Any:
    """The tuner of a kernel's module, as one of Inductor's own compile workers gets it."""
    from torch._inductor.codecache import PyCodeCache

    return getattr(PyCodeCache.load(text), inductor_sources.kernel_name(text) or "")
