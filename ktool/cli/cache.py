"""`ktool cache`."""

import enum
import time
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ktool.cli import filters, options, output
from ktool.errors import EXIT_FAILED, InputError, reading
from ktool.settings import store_folder
from ktool.store.entries import Entry, find_entries, list_entries
from ktool.store.opening import open_store
from ktool.store.store import Store
from ktool.units import count, format_duration, format_size, parse_size
from ktool.variants import format_key, format_values

if TYPE_CHECKING:
    from ktool.store.prune import Policy

app = typer.Typer(help="Look into the store, check it, make it smaller and ship it.", no_args_is_help=True)


class Order(enum.StrEnum):
    kernel = "kernel"
    target = "target"
    kind = "kind"
    size = "size"
    last_used = "last-used"


_SORT_KEYS: dict[Order, Callable[[Entry], Any]] = {
    Order.kernel: lambda entry: (entry.kernel, entry.target, entry.kind),
    Order.target: lambda entry: (entry.target, entry.kernel),
    Order.kind: lambda entry: (entry.kind, entry.kernel),
    Order.size: lambda entry: -entry.size,
    Order.last_used: lambda entry: -entry.last_used,
}


@app.command("ls")
def list_command(
    kernel: filters.Kernels = None,
    target: filters.Targets = None,
    kind: filters.Kinds = None,
    sort: Annotated[Order, typer.Option(help="The largest and the latest come first.")] = Order.kernel,
    reverse: Annotated[bool, typer.Option("--reverse", "-r", help="Turn the order round.")] = False,
    cache_dir: options.CacheDir = None,
    layer: options.Layers = None,
    as_json: options.Json = False,
) -> None:
    """List the entries.

    \b
    ktool cache ls --kernel 'matmul*' -t sm_90 --sort size
    """
    store = open_store(cache_dir, layer)
    selection = filters.selection_in(store, kernel, target, kind)
    entries = sorted((e for e, _ in list_entries(store) if selection.matches(e)), key=_SORT_KEYS[sort], reverse=reverse)
    if as_json:
        output.document({"entries": list(map(_as_json, entries))})
    else:
        _show_table(entries)
        folders = " and ".join(str(layer.root) for layer in store.layers)
        output.say(f"{_entries(len(entries))}, {format_size(sum(entry.size for entry in entries))}, in {folders}")


@app.command()
def show(
    key: Annotated[str, typer.Argument(metavar="KEY", help="A key, or enough of its start to be unique.")],
    cache_dir: options.CacheDir = None,
    layer: options.Layers = None,
    as_json: options.Json = False,
) -> None:
    """Show all that is known about an entry.

    \b
    ktool cache show 35ccd6c1
    """
    details = [asdict(record) | _as_json(entry) for entry, record in find_entries(open_store(cache_dir, layer), key)]
    if as_json:
        output.document({"entries": details})
        return
    for entry in details:
        entry = (
            {"kind": None, "kernel": None, "key": None} | entry.pop("variant", {}) | entry.pop("problem", {}) | entry
        )
        entry |= {"size": format_size(entry["size"]), "verdict": None}
        output.table(("field", "value"), ((name, _spelled(value)) for name, value in entry.items() if value))


@app.command("dir")
def dir_command(cache_dir: options.CacheDir = None) -> None:
    """Print where the store is.

    \b
    du -sh "$(ktool cache dir)"
    """
    print(store_folder(cache_dir))


@app.command("verify")
def verify_command(
    repair: Annotated[bool, typer.Option("--repair", help="Remove what is damaged, to be built again.")] = False,
    cache_dir: options.CacheDir = None,
    as_json: options.Json = False,
) -> None:
    """Check every entry against its digests. Exit 1 if damage remains.

    \b
    ktool cache verify --repair
    """
    from ktool.store.verify import verify, verify_copies

    if not (store := Store(store_folder(cache_dir))).root.exists():
        output.warning(f"there is no store at {store.root}.")
    result = verify(store, repair=repair)
    result.damage.extend(verify_copies(repair=repair))
    if as_json:
        output.document({"checked": result.checked, "damage": result.damage, "repaired": repair})
    elif result.damage:
        print("\n".join(result.damage))
    found = f"{count(len(result.damage), 'damaged file')} " + ("removed" if repair else "found; --repair removes them")
    output.say(f"{_entries(result.checked)} checked: {found if result.damage else 'no damage'}")
    if result.damage and not repair:
        raise typer.Exit(EXIT_FAILED)


@app.command("prune")
def prune_command(
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Remove the least recently used until it fits, like 2GB.")
    ] = None,
    older_than: Annotated[str | None, typer.Option(metavar="TIME", help="Remove what is unused for, say, 30d.")] = None,
    losers: Annotated[bool, typer.Option("--losers", help="Remove a tuned kernel's configs that won nothing.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Remove winners and their binaries too.")] = False,
    copies: Annotated[
        bool,
        typer.Option("--copies", help="Remove what serving has copied into Triton's and Inductor's folders instead."),
    ] = False,
    kernel: filters.Kernels = None,
    target: filters.Targets = None,
    kind: filters.Kinds = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go.")] = False,
    cache_dir: options.CacheDir = None,
    as_json: options.Json = False,
) -> None:
    """Remove entries. Winners and their binaries stay, unless --all or --kind winner asks for them.

    \b
    ktool cache prune --max-size 2GB --older-than 30d
    """
    from ktool.store.copies import find_copies
    from ktool.store.prune import Policy, prune

    with reading("--max-size"):
        size = None if max_size is None else parse_size(max_size)
    age = None if older_than is None else options.duration("--older-than", older_than)
    store = Store(store_folder(cache_dir))
    policy = Policy(filters.selection_in(store, kernel, target, kind), size, age, losers, everything)
    if copies:
        _prune_copies(policy, dry_run, as_json)
        return
    result = prune(store, policy, dry_run=dry_run)
    if as_json:
        removed = list(map(_as_json, result.removed))
        output.document({"removed": removed, "freed": result.freed, "size": result.size, "dry_run": dry_run})
    elif dry_run:
        _show_table(result.removed)
    if size is not None and result.size > size:
        output.warning(f"what is left is over {max_size}: it is winners and their binaries, or outside the filters.")
    elif result.protected and not policy.has_rule and policy.selection:
        output.note(f"{_entries(result.protected)} stayed, as winners or their binaries. --all removes those too.")
    if not (policy.has_rule or policy.selection or everything):
        output.note(
            "only leftovers of interrupted writes go, unless you give --max-size, --older-than, --losers or --all."
        )
    if copied := sum(copy.size for copy in find_copies()):
        output.note(
            f"Triton's and Inductor's folders hold {format_size(copied)} of served copies. --copies removes those."
        )
    _say_pruned(_entries(len(result.removed)), result.freed, result.size, dry_run)


def _prune_copies(policy: "Policy", dry_run: bool, as_json: bool) -> None:
    from ktool.store.prune import prune_copies

    if policy.selection or policy.losers:
        raise InputError("--copies goes with --max-size and --older-than, and not with --losers or a filter.")
    removed, freed, size = prune_copies(policy, dry_run=dry_run)
    if as_json:
        output.document({"removed": [], "copies": removed, "freed": freed, "size": size, "dry_run": dry_run})
    _say_pruned(count(removed, "copy", "copies"), freed, size, dry_run)


def _say_pruned(what: str, freed: int, size: int, dry_run: bool) -> None:
    output.say(f"{'Would remove' if dry_run else 'Removed'} {what}, {format_size(freed)}; {format_size(size)} left")


def _entries(number: int) -> str:
    return count(number, "entry", "entries")


def _as_json(entry: Entry) -> dict[str, Any]:
    return {
        "kind": entry.kind,
        "kernel": entry.kernel,
        "target": entry.target,
        "key": entry.key,
        "size": entry.size,
        "last_used": datetime.fromtimestamp(entry.last_used, UTC).isoformat(timespec="milliseconds"),
        "config": entry.config,
        **entry.details,
    }


def _show_table(entries: list[Entry]) -> None:
    def row(entry: Entry) -> tuple[str, ...]:
        details = entry.details
        kind, purpose = details.get("status", entry.kind), details.get("consumer") or details["device"]
        if entry.kind == "winner":
            purpose = f"{format_key(details['tuning_key'])} on {purpose}"
        age = time.time() - entry.last_used
        used = f"{format_duration(age)} ago" if age >= 120 else "just now"
        config, size = format_values(entry.config), format_size(entry.size)
        return entry.key[:12], kind, entry.kernel, entry.target, purpose, config, size, used

    output.table(("key", "kind", "kernel", "target", "for", "config", "size", "used"), map(row, entries), ("size",))


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_spelled, value))
    if isinstance(value, dict):
        return format_values({name: f"[{_spelled(v)}]" if isinstance(v, dict) else v for name, v in value.items()})
    return str(value)
