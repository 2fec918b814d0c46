"""Tuning on a GPU, beside triton.autotune."""

import json
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import (
    CORES,
    PROGRAMS,
    WORKLOADS,
    Row,
    Sandbox,
    in_turns,
    median_seconds,
    require,
    speed_row,
    spelled,
    warm_imports,
    winners_row,
)
from benchmarks.searching import recorded_winners

_MATMUL = WORKLOADS / "matmul.py"
_FLA_MODULES = "torch", "fla.ops.delta_rule", "fla.ops.gla"


def tune_matmul(folder: Path) -> Iterator[Row]:
    warm_imports(folder)
    ours, stock, program = Sandbox(folder), Sandbox(folder), PROGRAMS / "stock_tuning.py"
    cold = ours.ktool("autotune", _MATMUL, "-j", CORES, "--json")
    require(all(winner["checked"] == "agreement" for winner in cold.json["winners"]), "ktool checked the outputs")
    plain = stock.python(program, _MATMUL)
    yield speed_row("Tune matmul.py, cold; triton.autotune", cold.seconds, plain.seconds)
    threaded = Sandbox(folder).python(program, _MATMUL, CORES)
    yield speed_row("The same; AsyncCompileMode, then triton.autotune", cold.seconds, threaded.seconds)

    # Each side keeps all that its cold run left, but for the winners.
    ours.ktool("cache", "prune", "--kind", "winner")
    prebuilt, warm = ours.ktool("autotune", _MATMUL, "-j", CORES, "--json"), stock.python(program, _MATMUL)
    require((prebuilt.json["compiled"], prebuilt.json["trials"]) == (0, cold.json["trials"]), "only the trials reran")
    imports = median_seconds([stock.python("-c", "import os, torch, triton; os._exit(0)") for _ in range(3)])
    yield speed_row(
        "The same, prebuilt, after imports; a warm cache", prebuilt.seconds - imports, warm.seconds - imports
    )

    for name, run, theirs in (("cold", cold, plain), ("prebuilt", prebuilt, warm)):
        pairs = [
            [winner["config"], config] for winner, config in zip(run.json["winners"], theirs.last_line, strict=True)
        ]
        yield _quality_row(f"Winners of the {name} runs; triton.autotune's", stock, pairs)


def tune_wide_space(folder: Path) -> Iterator[Row]:
    """Each size is searched alone and from an empty store, so none starts from another's winner."""
    warm_imports(folder)
    manifest = (WORKLOADS / "matmul_wide.toml").read_text().replace('"matmul.py:', f'"{_MATMUL}:')
    sizes = re.findall(r"^ +\{ M = .*\n", manifest, re.MULTILINE)
    pairs, compiled, seconds = [], [], []
    for size, best in zip(sizes, recorded_winners(), strict=True):
        sandbox = Sandbox(folder)
        (sandbox.folder / "ktool.toml").write_text(manifest.replace("".join(sizes), size))
        run = sandbox.ktool("autotune", "--budget", "10%", "-j", CORES, "--json")
        pairs.append([run.json["winners"][0]["config"], best])
        compiled.append(
            sum(entry.get("consumer") == "jit" for entry in sandbox.ktool("cache", "ls", "--json").json["entries"])
        )
        seconds.append(run.seconds)
    work = f"Winners of 960 configs, {max(compiled)} compiled, in {spelled(max(seconds))} at most"
    yield _quality_row(f"{work}; the recorded exhaustive best", Sandbox(folder), pairs)


def tune_and_start_fla(folder: Path) -> Iterator[Row]:
    warm_imports(folder, *_FLA_MODULES)
    ours, stock, script = Sandbox(folder), Sandbox(folder), WORKLOADS / "fla_attention.py"
    tuned, first = ours.ktool("autotune", script, "-j", CORES), stock.python(script)
    yield speed_row("Tune fla_attention.py, cold; a stock first run", tuned.seconds, first.seconds)

    timed = PROGRAMS / "after_imports.py", script, *_FLA_MODULES
    runs = in_turns(5, lambda: ours.as_fresh_container().serve(*timed), lambda: stock.python(*timed))
    after_imports = (statistics.median(run.last_line for run in side) for side in runs)
    yield speed_row("Its first results in a fresh container, after imports; a warm stock cache", *after_imports)
    yield speed_row("The same, whole process, `ktool run` included", *map(median_seconds, runs))


def _quality_row(work: str, sandbox: Sandbox, pairs: list[list[dict[str, Any]]]) -> Row:
    """`pairs` has ktool's config and the peer's, for each of the matmul's shapes."""
    return winners_row(work, sandbox.python(PROGRAMS / "remeasure.py", _MATMUL, json.dumps(pairs)).last_line)
