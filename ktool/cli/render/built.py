"""How the result of a build is shown."""

import itertools
from collections import Counter, defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ktool.base.units import count, format_duration, some_of
from ktool.cli.render import output, resources
from ktool.cli.render.tables import table
from ktool.model.variants import SHORT_KEY

if TYPE_CHECKING:
    from ktool.build.coverage import Coverage
    from ktool.build.graphs import GraphOutcome
    from ktool.build.results import BuildReport, Outcome

_STATUSES = ("compiled", "cached", "planned", "unusable", "failed")
_GROUP = ("kernel", "target", "consumer")


def show_build(report: "BuildReport", seconds: float, *, as_json: bool, dry_run: bool) -> None:
    if as_json:
        messages = {"notes": report.notes, "warnings": report.warnings, "errors": report.errors + report.failures}
        graphs = [_graph_json(graph) for graph in report.graphs if graph.key]
        variants, covered = list(map(_as_json, report.outcomes)), list(map(asdict, report.covered))
        output.document({"variants": variants, "graphs": graphs, "covered": covered, **messages})
    elif dry_run or output.is_verbose():
        _list_variants(report.outcomes)
        _list_graphs(report, below=bool(report.outcomes))
    elif not output.is_quiet():
        # A model has hundreds of generated kernels, whose names say little.
        in_graphs = {kernel for graph in report.graphs for kernel in graph.kernels}
        _list_kernels(others := [o for o in report.outcomes if o.plan.problem.source not in in_graphs])
        _list_graphs(report, below=bool(others))
    for status in ("unusable", "failed"):
        # The two consumers nearly always fail alike, so each reason is given once.
        hints: dict[str, str] = {}
        for o in (outcome for outcome in report.outcomes if outcome.status == status and not outcome.plan.is_general):
            line = f"{o.kernel} [{o.candidate.name}] on {o.plan.target.name}: {o.reason}"
            hints.setdefault(line, o.repro_hint)
        output.say_some(status, [line + hint for line, hint in hints.items()])
    _say_what_is_covered(report.covered)
    for message in report.notes:
        output.note(message)
    for message in report.warnings:
        output.warning(message)
    for message in report.errors:
        output.error(message)
    counts = Counter(outcome.status for outcome in report.outcomes)
    parts = ", ".join(f"{counts[status]} {status}" for status in _STATUSES if counts[status] or status == "compiled")
    if graphs_by_status := Counter(graph.status for graph in _shown_graphs(report)):
        statuses = ", ".join(f"{number} {status}" for status, number in graphs_by_status.items())
        output.say(f"{count(graphs_by_status.total(), 'graph')}: {statuses}")
    output.say(f"{count(len(report.outcomes), 'variant')} in {format_duration(seconds)}: {parts}")
    for message in report.failures:
        output.error(message)


def _say_what_is_covered(covered: "list[Coverage]") -> None:
    several_targets = len({each.target for each in covered}) > 1

    def title(each: "Coverage") -> str:
        return f"{each.kernel} on {each.target}" if several_targets else each.kernel

    for each in (each for each in covered if each.varies and each.general):
        parts = [f"any {', '.join(each.arguments)}"] * bool(each.arguments)
        parts += (f"{name} = {_spell(values)}" for name, values in each.constants.items())
        output.say(f"covered: {title(each)}, by {count(each.general, 'general binary')}: {'; '.join(parts)}")
    output.say_some("not covered", [f"{title(each)}: {line}" for each in covered for line in each.not_covered])
    if steady := list(dict.fromkeys(each.kernel for each in covered if not (each.varies or each.not_covered))):
        output.say(f"not covered: no argument of {some_of(steady)} was seen to vary. --cover-also names those that do")


def _spell(values: list[int]) -> str:
    is_a_range = len(values) > 4 and all(after == 2 * before for before, after in itertools.pairwise(values))
    return f"{values[0]}, {values[1]}, ... {values[-1]}" if is_a_range else ", ".join(map(str, values))


def _as_json(outcome: "Outcome") -> dict[str, Any]:
    binary = outcome.built.binary if outcome.built else None
    return {
        **dict(zip(_GROUP, _group(outcome), strict=True)),
        "config": outcome.candidate.config,
        "key": binary.key if binary else None,
        "status": outcome.status,
        "reason": outcome.reason,
        "digest": binary.digest if binary else None,
        "signature": binary.variant.signature if binary else None,
        "resources": _needs(outcome),
        "from_store": outcome.from_store,
    }


def _graph_json(graph: "GraphOutcome") -> dict[str, Any]:
    return {
        "function": graph.name.function,
        "stage": graph.name.stage,
        "target": graph.target.name,
        "device": graph.target.device,
        "key": graph.key,
        "status": graph.status,
        "reason": graph.reason or None,
    }


def _shown_graphs(report: "BuildReport") -> "list[GraphOutcome]":
    return [graph for graph in report.graphs if graph.key or graph.kernels]


def _list_graphs(report: "BuildReport", *, below: bool) -> None:
    """A row has all the graphs of one function and stage: those of every rank and shape."""
    groups: defaultdict[tuple[str, str, str], list[GraphOutcome]] = defaultdict(list)
    for graph in _shown_graphs(report):
        groups[graph.name.function, graph.name.stage, graph.target.name].append(graph)

    def row(group: tuple[str, str, str], graphs: "list[GraphOutcome]") -> tuple[object, ...]:
        kernels = {kernel for graph in graphs for kernel in graph.kernels}
        variants = sum(o.plan.problem.source in kernels for o in report.outcomes)
        return *group, len(graphs), len(kernels) or "", variants or "", ", ".join(sorted({g.status for g in graphs}))

    print(end="\n" * bool(below and groups))
    figures = "graphs", "kernels", "variants"
    table(("function", "stage", "target", *figures, "status"), (row(*group) for group in groups.items()), figures)


def _list_variants(outcomes: "list[Outcome]") -> None:
    def row(outcome: "Outcome") -> tuple[str, ...]:
        key = outcome.built.binary.key[:SHORT_KEY] if outcome.built else ""
        return *_group(outcome), outcome.candidate.name, key, *resources.cells(_needs(outcome)), outcome.status

    table(
        (*_GROUP, "config", "key", *resources.HEADINGS, "status"),
        map(row, outcomes),
        resources.HEADINGS,
        spare=resources.HEADINGS[::-1],
    )


def _list_kernels(outcomes: "list[Outcome]") -> None:
    groups: defaultdict[tuple[str, ...], list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        groups[_group(outcome)].append(outcome)
    shown = [status for status in _STATUSES if any(outcome.status == status for outcome in outcomes)]

    def row(group: tuple[str, ...], members: "list[Outcome]") -> tuple[object, ...]:
        counts = Counter(outcome.status for outcome in members)
        usable = (_needs(outcome) for outcome in members if not outcome.reason)
        return *group, *(counts[status] for status in shown), *resources.cells(*usable)

    figures = (*shown, *resources.HEADINGS)
    table((*_GROUP, *figures), (row(*group) for group in groups.items()), figures, spare=resources.HEADINGS[::-1])


def _group(outcome: "Outcome") -> tuple[str, ...]:
    return outcome.kernel, outcome.plan.target.name, outcome.plan.consumer


def _needs(outcome: "Outcome") -> dict[str, int]:
    return outcome.built.binary.resources if outcome.built else {}
