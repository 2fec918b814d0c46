"""Reading and writing a store.

Readers take no lock and need no write access. Writers publish blobs, then the record, each by an atomic rename,
under a shared lock that `prune` takes exclusively. Every read is checked against a digest.
"""

import contextlib
import dataclasses
import fcntl
import gzip
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ktool.digests import digest, digest_bytes
from ktool.errors import DamageError, InputError, KtoolError
from ktool.store import records
from ktool.store.records import (
    ARTIFACT_KINDS,
    GRAPH,
    MODULE,
    SOURCE,
    UNCHECKED,
    Artifact,
    Binary,
    Problem,
    Record,
    Winner,
)
from ktool.variants import Variant

FORMAT = 1
MARKER = "format"
MARKER_TEXT = f"ktool store {FORMAT}\n"
ASSEMBLY = ("ptx", "amdgcn")

_EXTENSIONS = {SOURCE: "py", GRAPH: "pickle", MODULE: "so"}
_RECORD_NAME = re.compile(r"[0-9a-f]{64}-[0-9a-f]{16}\.json")


class Store:
    def __init__(self, root: Path) -> None:
        """Open the store at `root`. Nothing is created until something is written."""
        self.root = root
        if root.exists() and not root.is_dir():
            raise InputError(f"{root} is a file, and a store is a folder. Choose another with --cache-dir.")
        found = re.fullmatch(r"ktool store (\d+)\n", self.marker())
        if found and int(found[1]) > FORMAT:
            raise InputError(
                f"{root} has store format {found[1]}, and this ktool reads format {FORMAT}. "
                "Upgrade ktool, or choose another folder with --cache-dir."
            )

    def marker(self) -> str:
        try:
            return (self.root / MARKER).read_text(errors="replace")
        except OSError:
            return ""

    @property
    def writable(self) -> bool:
        return os.access(next(folder for folder in (self.root, *self.root.parents) if folder.exists()), os.W_OK)

    def binary(self, variant: Variant) -> Binary | None:
        """The record for `variant`, if there is one. Raises DamageError."""
        path = self._record_path("binaries", variant.kernel, *variant.identity)
        record = self.read(path) if path.exists() else None
        return record if isinstance(record, Binary) else None

    def twin_of(self, variant: Variant) -> Binary | None:
        """A binary that differs from `variant` only in a key that Triton got by hashing in another order."""
        ending = f"-{variant.fingerprint[:16]}.json"
        found = self._intact("binaries", variant.kernel, "", ending) if variant.twin else ()
        return next((b for b in found if isinstance(b, Binary) and b.variant.twin == variant.twin), None)

    def binaries(self, kernel: str, key: str = "") -> Iterator[Binary]:
        """A kernel's intact binaries and verdicts; with `key`, only those under it."""
        return (record for record in self._intact("binaries", kernel, key) if isinstance(record, Binary))

    def winners(self, kernel: str, key: str = "") -> Iterator[Winner]:
        """A kernel's intact winners; with `key`, only those under it."""
        return (record for record in self._intact("winners", kernel, key) if isinstance(record, Winner))

    def artifacts(self, kind: str, kernel: str, key: str) -> Iterator[Artifact]:
        return (record for record in self._intact(f"{kind}s", kernel, key) if isinstance(record, Artifact))

    def winners_for(self, problem: Problem, device: str) -> Iterator[Winner]:
        """The winners of one problem on one GPU model: a search's first, then one seen with the same config list.

        Triton lets one process share a choice among constexpr values that its `key` leaves out. A store is shared by
        many programs, and a config that fits with one head size may not even load with another.
        """
        first = None
        # The usual answer has a known name, which spares a listing of all the kernel's winners.
        with contextlib.suppress(DamageError):
            record = self.read(self._winner_path(problem, device, was_searched=True))
            if isinstance(record, Winner) and record.checked != UNCHECKED:
                yield (first := record)
        under_key = self.winners(problem.kernel, problem.key_on(device))
        found = (winner for winner in under_key if winner.problem.constants == problem.constants and winner != first)
        yield from sorted(found, key=lambda w: (w.checked == UNCHECKED, not w.trials, w.problem.space != problem.space))

    def read(self, path: Path) -> Record:
        try:
            record = records.decode(self._read_bytes(path))
            if self.path(record) != path:
                raise DamageError("it holds another entry's record")
        except DamageError as damage:
            raise DamageError(f"{path.relative_to(self.root)}: {damage}") from None
        return record

    def read_blob(self, name: str) -> bytes:
        try:
            data = self._read_bytes(self.blob_path(name))
            if digest_bytes(data) != name[:64]:
                raise DamageError("its content does not match its name")
        except DamageError as damage:
            raise DamageError(f"{self.blob_path(name).relative_to(self.root)}: {damage}") from None
        return gzip.decompress(data) if name.endswith(".gz") else data

    def read_files(self, binary: Binary, *, assembly: bool = True) -> dict[str, bytes]:
        return {ext: self.read_blob(name) for ext, name in binary.files.items() if assembly or ext not in ASSEMBLY}

    def touch(self, record: Record) -> None:
        """Note a use, for `prune`. A read-only store cannot, and serves all the same."""
        with contextlib.suppress(OSError):
            os.utime(self.path(record))

    def put_binary(self, binary: Binary, files: Mapping[str, bytes], recipe: bytes = b"") -> Binary:
        """Store `binary` with its files, given by extension, and return its record."""
        with self.writing():
            names = {ext: self._put_blob(data, ext, packed=ext in ASSEMBLY) for ext, data in files.items()}
            binary = dataclasses.replace(binary, files=names, recipe=self._put_blob(recipe, "json") if recipe else "")
            self._publish(self.path(binary), records.encode(binary))
        return binary

    def put_artifact(self, artifact: Artifact, content: bytes = b"", *, replace: bool = True) -> None:
        """Without `replace`, an intact one that is already there stays."""
        with self.writing():
            if content:
                artifact = dataclasses.replace(artifact, content=self._put_blob(content, _EXTENSIONS[artifact.kind]))
            path = self.path(artifact)
            try:
                if not replace and path.exists():
                    self.read(path)
            except DamageError:
                replace = True
            self._publish(path, records.encode(artifact), replace=replace)

    def put_winner(self, winner: Winner) -> None:
        with self.writing():
            self._publish(self.path(winner), records.encode(winner))
            for older in self.winners(winner.kernel, winner.key):
                if self.path(older) != self.path(winner) and winner.supersedes(older):
                    self.path(older).unlink(missing_ok=True)

    @contextlib.contextmanager
    def writing(self, *, alone: bool = False) -> Iterator[None]:
        """Make sure that the store exists, and hold its lock."""
        try:
            (self.root / "tmp").mkdir(parents=True, exist_ok=True)
            with (self.root / "lock").open("a+") as lock:
                # Some network file systems have no locks. There, a race with prune costs a miss at worst.
                with contextlib.suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
                if self.marker() != MARKER_TEXT:
                    self._publish(self.root / MARKER, MARKER_TEXT.encode())
                yield
        except OSError as error:
            raise KtoolError(
                f"cannot write to the store at {self.root}: {error.strerror}. Mend that, or choose another --cache-dir."
            ) from None

    def path(self, record: Record) -> Path:
        if isinstance(record, Winner):
            return self._winner_path(record.problem, record.device, was_searched=bool(record.trials))
        if isinstance(record, Artifact):
            return self._record_path(f"{record.kind}s", record.kernel, record.key, record.slot)
        return self._record_path("binaries", record.kernel, *record.variant.identity)

    def blob_path(self, name: str) -> Path:
        return self.root / f"blobs/{name[:2]}/{name}"

    def record_paths(self, kind: str = "") -> Iterator[Path]:
        """`kind` is "winner" or that of an artifact. Without it, they are of all kinds."""
        for section in [f"{kind}s"] if kind else ("binaries", "winners", *(f"{k}s" for k in ARTIFACT_KINDS)):
            yield from (path for path in self._files_under(section) if _RECORD_NAME.fullmatch(path.name))

    def blob_paths(self) -> Iterator[Path]:
        return (path for path in self._files_under("blobs") if records.is_blob_name(path.name))

    def temporary_paths(self) -> Iterator[Path]:
        return (path for path in _listing(self.root / "tmp") if re.fullmatch(r"[0-9a-f]{32}\.part", path.name))

    def _files_under(self, section: str) -> Iterator[Path]:
        return (path for folder in _listing(self.root / section) for path in _listing(folder))

    def _kernel_folder(self, section: str, kernel: str) -> Path:
        return self.root / section / re.sub(r"[^A-Za-z0-9_]", "_", kernel)[:100]

    def _record_path(self, section: str, kernel: str, key: str, version: str) -> Path:
        return self._kernel_folder(section, kernel) / f"{key}-{version[:16]}.json"

    def _winner_path(self, problem: Problem, device: str, *, was_searched: bool) -> Path:
        """A search and a stock run have a place each, so neither overwrites the other."""
        slot = digest(problem.space, problem.constants, was_searched)
        return self._record_path("winners", problem.kernel, problem.key_on(device), slot)

    def _intact(self, section: str, kernel: str, key: str, ending: str = "") -> Iterator[Record]:
        for path in _listing(self._kernel_folder(section, kernel), key, ending):
            with contextlib.suppress(DamageError):
                if (record := self.read(path)).kernel == kernel:
                    yield record

    def _read_bytes(self, path: Path) -> bytes:
        try:
            return path.read_bytes()
        except OSError as error:
            raise DamageError(str(error.strerror).lower()) from None

    def _put_blob(self, content: bytes, extension: str, *, packed: bool = True) -> str:
        data = gzip.compress(content, compresslevel=3, mtime=0) if packed else content
        name = f"{digest_bytes(data)}.{extension}{'.gz' if packed else ''}"
        self._publish(self.blob_path(name), data)
        return name

    def _publish(self, path: Path, data: bytes, *, replace: bool = True) -> None:
        temporary = self.root / "tmp" / f"{os.urandom(16).hex()}.part"
        try:
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            path.parent.mkdir(parents=True, exist_ok=True)
            if replace or not _linked(temporary, path):
                temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def _linked(source: Path, path: Path) -> bool:
    """Put `source` at `path` unless something is there. False if this file system has no links."""
    try:
        os.link(source, path)
    except FileExistsError:
        pass
    except OSError:
        return False
    return True


def _listing(folder: Path, start: str = "", ending: str = "") -> Iterator[Path]:
    """What is in `folder`, by name. A link to a folder is not followed: it may lead out of the store."""
    try:
        names = [] if folder.is_symlink() else os.listdir(folder)  # noqa: PTH208  A Path for each would be slow.
    except OSError:
        names = []
    return (folder / name for name in sorted(n for n in names if n.startswith(start) and n.endswith(ending)))
