"""Planning the general binaries of `--cover`. This runs in a worker, which gets the planned kernels by value."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ktool.base.digests import digest
from ktool.build.combinations import Combination, combinations, distance
from ktool.build.coverage import Coverage, Covered, CoverOptions, Named
from ktool.build.plans import Candidate, CompileTask, Plan
from ktool.build.tasks import TaskMaker
from ktool.build.unpacking import unpacked
from ktool.compat.jit import assumptions
from ktool.compat.jit.pipeline import Pipeline
from ktool.compat.jit.requests import Request
from ktool.compat.no_gpu.driver import adopt_environment, stand_in_for
from ktool.errors import cause_of, suggest
from ktool.model.signatures import ALIGNED, CONSTEXPR, IS_ONE, Argument, ArgumentPath, path_name
from ktool.model.targets import Target
from ktool.model.variants import JIT, format_values


@dataclass(frozen=True, eq=False)
class _Seen:
    """A variant that some launch has asked for."""

    task: CompileTask
    arguments: dict[ArgumentPath, Argument]
    numbers: dict[ArgumentPath, int]  # the constexprs that are integers or flags, less those of its config
    form: str  # a digest of all that a general binary cannot leave open

    @property
    def combination(self) -> Combination:
        return tuple(self.numbers.values())

    def name_of(self, path: ArgumentPath) -> str:
        return path_name(list(self.task.variant.signature), path)


class Coverer:
    def __init__(self, target: Target, options: CoverOptions) -> None:
        stand_in_for(target)
        self._target, self._options, self._tasks = target, options, TaskMaker(target)
        self._coverage: dict[str, Coverage] = {}
        self._used: set[Named] = set()

    def cover(self, plans: Sequence[Plan]) -> Covered:
        launched = {index: plan for index, plan in enumerate(plans) if plan.consumer == JIT and not plan.is_extra}
        varying: defaultdict[str, set[ArgumentPath]] = defaultdict(set)
        seen: dict[tuple[str, str], _Seen | None] = {}
        for plan in launched.values():
            for task in plan.tasks:
                varying[task.variant.source] |= plan.varying
                if task.variant.identity not in seen:
                    seen[task.variant.identity] = self._look_at(task)
        forms: defaultdict[str, list[_Seen]] = defaultdict(list)
        for one in filter(None, seen.values()):
            forms[one.form].append(one)
        general = {form: self._general(ones, varying[ones[0].task.variant.source]) for form, ones in forms.items()}
        covered, done = Covered(kernels=list(self._coverage.values())), set[tuple[str, str]]()
        for index, plan in launched.items():
            # Each plan keeps its problem and configs, so that the winners narrow these as they do any other.
            by_label: defaultdict[str, list[Candidate]] = defaultdict(list)
            for one in filter(None, (seen[task.variant.identity] for task in plan.tasks)):
                if (repr(plan.problem), one.form) not in done:
                    done.add((repr(plan.problem), one.form))
                    for label, candidate in general[one.form].items():
                        by_label[label].append(candidate)
            extra = replace(plan, is_extra=True, is_general=True, imported=None, note="")
            covered.plans[index] = [replace(extra, label=label, candidates=found) for label, found in by_label.items()]
        names = sorted({name for one in seen.values() if one for name in one.task.variant.signature})
        covered.warnings = [_unused(named, names) for named in self._options.named if named not in self._used]
        return covered

    def _look_at(self, task: CompileTask) -> _Seen | None:
        variant = task.variant
        coverage = self._coverage.setdefault(variant.kernel, Coverage(variant.kernel, self._target.name))
        try:
            with _as_planned(task) as request:
                arguments, ast = assumptions.arguments_of(request.ast), request.ast
                free, can_be_relaxed = assumptions.free_options(request), assumptions.can_be_relaxed(request)
        except Exception as error:
            _add(coverage.not_covered, f"it could not be sent to another process ({cause_of(error)})")
            return None
        if not can_be_relaxed:
            _add(coverage.not_covered, "the log has its IR, and not its whole source")
            return None
        names = list(variant.signature)
        declared = {path_name(names, path): path for path, argument in arguments.items() if argument.kind == CONSTEXPR}
        numbers = {
            path: ast.constants[path]
            for name, path in declared.items()
            if type(ast.constants.get(path)) in (int, bool) and name not in task.config
        }
        fixed = {
            n: type(numbers[p]).__name__ if p in numbers else variant.constants.get(n) for n, p in declared.items()
        }
        options = {name: value for name, value in variant.options.items() if name not in free}
        kinds = [argument.kind for argument in arguments.values()]
        form = digest(variant.source, variant.lines, variant.environment, kinds, fixed, options, task.config)
        return _Seen(task, arguments, numbers, form)

    def _general(self, ones: list[_Seen], varying: set[ArgumentPath]) -> dict[str, Candidate]:
        """The general binaries for one form of a call, by the values of their varying constexprs."""
        first = ones[0]
        coverage, marks = self._coverage[first.task.variant.kernel], self._marks(ones, varying)
        named = [self._named_values(first, path) for path in first.numbers]
        wanted, shortfall = combinations([one.combination for one in ones], named, self._options.margin)
        axes = {path: sorted({values[i] for values in wanted}) for i, path in enumerate(first.numbers)}
        axes = {path: values for path, values in axes.items() if len(values) > 1}
        for path, values in axes.items():
            coverage.constants[first.name_of(path)] = sorted(
                {*values, *coverage.constants.get(first.name_of(path), ())}
            )
        if shortfall:
            _add(coverage.not_covered, shortfall)
        marks_for = functools.cache(lambda one: _with_the_ones_it_needs(one, marks, coverage))
        found = {}
        for combination in wanted:
            nearest = min(ones, key=lambda one: distance(one.combination, combination))
            constants, config = dict(zip(first.numbers, combination, strict=True)), nearest.task.config
            label = format_values({first.name_of(path): constants[path] for path in axes})
            try:
                kept = marks_for(nearest)
                with _as_planned(nearest.task) as request:
                    found[label] = self._tasks.candidate(assumptions.relaxed(request, kept, constants), config)
            except Exception as error:
                found[label] = Candidate(config, refusal=cause_of(error))
        return found

    def _marks(self, ones: list[_Seen], varying: set[ArgumentPath]) -> dict[ArgumentPath, frozenset[str]]:
        """What every launch allowed, less what traffic may yet take away."""
        first, marks = ones[0], {}
        coverage = self._coverage[first.task.variant.kernel]
        for path, argument in first.arguments.items():
            allowed = {one.arguments[path].marks for one in ones}
            marks[path] = frozenset.intersection(*allowed)
            if argument.kind.startswith(("i", "u", "*")) and argument.kind != "u1":
                self._used.update(named := [each for each in self._named(first, path) if not each.values])
                if named or path in varying or len(allowed) > 1:
                    marks[path] -= {IS_ONE, ALIGNED}
                    _add(coverage.arguments, first.name_of(path))
        return marks

    def _named_values(self, one: _Seen, path: ArgumentPath) -> list[int]:
        """A flag takes only true and false, and a size only integers."""
        fitting = [named for named in self._named(one, path) if {*map(type, named.values)} == {type(one.numbers[path])}]
        self._used.update(fitting)
        return [value for named in fitting for value in named.values]

    def _named(self, one: _Seen, path: ArgumentPath) -> list[Named]:
        kernel, parameter = one.task.variant.kernel, one.name_of(path[:1])
        return [named for named in self._options.named if named.matches(kernel, parameter)]


@contextlib.contextmanager
def _as_planned(task: CompileTask) -> Iterator[Request]:
    adopt_environment(task.environment)
    with unpacked(task) as request:
        yield request


def _with_the_ones_it_needs(one: _Seen, marks: assumptions.Marks, coverage: Coverage) -> assumptions.Marks:
    """Some code compiles only while an integer is the constant 1, such as the last stride of a descriptor."""
    ones = [path for path, argument in one.arguments.items() if IS_ONE in argument.marks - marks[path]]
    with _as_planned(one.task) as request:

        def keeping(paths: list[ArgumentPath]) -> assumptions.Marks:
            return {**marks, **{path: frozenset([IS_ONE]) for path in paths}}

        def compiles_with(paths: list[ArgumentPath]) -> bool:
            with contextlib.suppress(Exception):
                return bool(Pipeline(assumptions.relaxed(request, keeping(paths)), {}).front_end())
            return False

        if not ones or compiles_with([]) or not compiles_with(ones):
            return marks
        for path in list(ones):
            if compiles_with([other for other in ones if other != path]):
                ones.remove(path)
    names = " and ".join(map(one.name_of, ones))
    _add(coverage.not_covered, f"some of its launches need {names} to be the constant 1, and so do their binaries")
    return keeping(ones)


def _add(lines: list[str], line: str) -> None:
    if line not in lines:
        lines.append(line)


def _unused(named: Named, names: list[str]) -> str:
    kind = (
        "a constexpr of that name which takes such values" if named.values else "an integer or a pointer of that name"
    )
    hint = "" if named.name in names else f" {suggest(named.name, names)}"
    return f"--cover-also {named.text}: no launch has {kind}.{hint}"
