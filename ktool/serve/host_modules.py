"""Serving and keeping Triton's host modules, so that a fresh container need not run the C compiler."""

import contextlib
import functools
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ktool.base.digests import digest
from ktool.compat.jit import host_modules
from ktool.serve import events
from ktool.serve.copies import note_copy
from ktool.serve.mode import has_trust
from ktool.store.records import HOST, MODULE, Artifact
from ktool.store.store import Store


def serve_host_modules(store: Callable[[], Store]) -> None:
    host_modules.CACHE_HOOKS.install(functools.partial(_ModuleCache, store))


def best_module(store: Store, name: str, key: str) -> Artifact | None:
    """One that was built with this machine's C library, if there is a choice."""
    return min(store.artifacts(MODULE, name, key), key=lambda module: module.slot != _own_slot(), default=None)


def _own_slot() -> str:
    return digest(platform.libc_ver())


class _ModuleCache:
    """The store in front of the stock cache manager. Triton builds a module anew if the served one does not load."""

    def __init__(self, store: Callable[[], Store], keys: host_modules.ModuleKeys, stock: Any) -> None:
        self._store, self._keys, self._stock = store, keys, stock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    def get_file(self, name: str) -> Any:
        found = self._stock.get_file(name)
        # Under trust, the file in Triton's folder may be a copy of one that is not signed.
        answer = None if has_trust() else found
        with events.warn_on_error(f"serve the host module {name}"):
            store, wanted = self._store(), self._record(name)
            # Release 0.1 kept a module under Triton's own key.
            keys = dict.fromkeys([wanted.key, digest(self._keys.stock[0], name)])
            module = next(filter(None, (best_module(store, wanted.kernel, key) for key in keys)), None)
            # One that was built with another C library may not load, so it does not replace Triton's own copy.
            if module and (module.slot == wanted.slot or not answer):
                content = store.read_blob(module.content)
                store.touch(module)
                with contextlib.suppress(OSError):
                    if found and Path(found).read_bytes() == content:
                        return found
                copy = Path(self._stock.put(content, name, binary=True))
                note_copy(copy.parents[1], {copy: None})
                return str(copy)
        return answer

    def put(self, data: bytes, name: str, binary: bool = True) -> Any:
        with events.warn_on_error(f"store the host module {name}"):
            if (store := self._store()).writable:
                store.put_artifact(self._record(name), data)
        return self._stock.put(data, name, binary)

    def _record(self, name: str) -> Artifact:
        """The file's name has the Python version."""
        key, slot = digest(self._keys.portable, name), _own_slot()
        place = name.partition(".")[0], HOST, platform.machine(), key, slot
        return Artifact(MODULE, *place, stock_paths=[f"{key}/{name}" for key in self._keys.stock])
