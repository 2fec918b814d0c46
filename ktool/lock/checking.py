"""Whether a lock file still has the winners that the inputs need on one GPU model, and if not, why."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ktool.build.plans import Need, Plan
from ktool.lock.contents import Choice, Lock, Locked, Use
from ktool.model.variants import format_key, format_values
from ktool.rules.reasons import changed_code
from ktool.store.layer import name_of
from ktool.store.records import TIMING, Problem, Winner
from ktool.store.winners import may_launch, to_build_locked, to_restore

_CONFIGS_CHANGED = "its configs changed"


class Check:
    def __init__(self, lock: Lock, device: str) -> None:
        self.stale: defaultdict[str, list[str]] = defaultdict(list)  # causes by kernel
        self.chosen: dict[str, Choice] = {
            name_of(e.choice): e.choice for e in lock.on(device) if e.choice.kind == TIMING
        }
        self._lock, self._device = lock, device
        self._seen: defaultdict[str, list[Problem]] = defaultdict(list)  # by kernel
        self._launches: set[tuple[str, Use]] = set()
        self._winners: defaultdict[str, list[Winner]] = defaultdict(list)
        self._by_name = {name_of(e.choice): e.choice for e in lock.on(device) if isinstance(e.choice, Winner)}
        for winner in self._by_name.values():
            self._winners[winner.kernel].append(winner)

    def check_need(self, need: Need) -> None:
        """A script's autotuner has come upon a new tuning key."""
        problem, winner = need.problem, to_restore(self._by_name, need.problem, self._device)
        if winner and may_launch(winner, need.configs):
            self._choose(winner, problem)
        elif winner:
            self.mark_stale(problem.kernel, _outside(winner))
        # Inductor's copy of a user's kernel may have been tuned as a module of its own.
        elif not any(other.problem.is_inductor_module for other in self._winners[problem.kernel]):
            self.mark_stale(problem.kernel, self._why_none(problem))

    def narrow(self, plan: Plan) -> Plan:
        """`plan` with only the locked configs. Call it after `check_need`."""
        plan, problem = replace(plan, imported=None), plan.problem
        self._seen[problem.kernel].append(problem)
        if plan.declared_arguments and not plan.is_extra:
            return self._narrow_declared(plan)
        # Within a process, Triton shares a choice among constexpr arguments that its key leaves out.
        winners = to_build_locked(self._winners[problem.kernel], problem, self._device)
        narrowed = plan.only(*(winner.config for winner in winners))
        for winner in winners:
            self.chosen.setdefault(name_of(winner), winner)
        if not (winners or plan.is_extra or len(plan.candidates) == 1 or problem.kernel in self.stale):
            self.mark_stale(problem.kernel, self._why_none(problem))
        return narrowed if narrowed.candidates or len(plan.candidates) > 1 or plan.is_tentative else plan

    def look_for_leftovers(self, entries: Iterable[Locked], present: Sequence[Use]) -> list[Winner]:
        """Call it last, with one file's entries and inputs. Returns a script's winners that nothing asked for."""
        inputs, unseen, known = {use.input for use in present}, [], set(self.stale)
        for entry in entries:
            name, kernel = name_of(entry.choice), entry.choice.kernel
            for use in sorted(use for use in entry.uses if use.input in inputs):
                if use in present and not use.arguments:
                    if name not in self.chosen and isinstance(entry.choice, Winner) and kernel not in known:
                        self._keep_unlaunched(entry.choice)
                        unseen.append(entry.choice)
                elif (name, use.launch) not in self._launches and kernel not in known:
                    gone = f"the script `{use.script}`" if use.script else use.sizes or "it"
                    self.mark_stale(kernel, f"its sizes changed: {use.input} no longer has {gone}")
        return unseen

    def mark_stale(self, kernel: str, cause: str) -> None:
        if cause not in self.stale[kernel]:
            self.stale[kernel].append(cause)

    def _keep_unlaunched(self, winner: Winner) -> None:
        """Keep a winner that only a GPU run may reach. If its kernel was launched here, that must be unchanged."""
        locked = winner.problem
        seen = [
            problem
            for problem in self._seen[winner.kernel]
            if not (problem.is_inductor_module or locked.is_inductor_module)
        ]
        if seen and all((problem.source, problem.space) != (locked.source, locked.space) for problem in seen):
            self.mark_stale(winner.kernel, self._why_none(seen[0]))
        self.chosen[name_of(winner)] = winner

    def _narrow_declared(self, plan: Plan) -> Plan:
        problem, winner = plan.problem, to_restore(self._by_name, plan.problem, self._device)
        if winner is None:
            # With one config there is nothing to choose, unless it had winners that are now out of date.
            if len(plan.candidates) > 1 or self._winners[problem.kernel]:
                self.mark_stale(problem.kernel, self._why_none(problem))
            return plan
        use, narrowed = Use.of_launch("", plan), plan.only(winner.config)
        tuned = [other.launch for other in self._lock.entries[name_of(winner)].uses if other.arguments]
        if use not in tuned and (tuned or plan.declares_configs):
            self.mark_stale(problem.kernel, _difference(use, tuned))
        elif not narrowed.candidates:
            self.mark_stale(problem.kernel, _outside(winner))
        self._launches.add((name_of(winner), use))
        self._choose(winner, problem)
        return narrowed

    def _choose(self, winner: Winner, problem: Problem) -> None:
        """Keep the launch's own problem: the lock file lacks its `stock_spelling`, which `cache install` needs."""
        self.chosen[name_of(winner)] = replace(winner, problem=replace(problem, derived=winner.problem.derived))

    def _why_none(self, problem: Problem) -> str:
        locked = [winner.problem for winner in self._winners[problem.kernel]]
        if not locked:
            return "it has not been tuned"
        if problem.is_inductor_module:
            return "Inductor now generates other code for it: its source, its sizes or torch changed"
        if not (same_source := [other for other in locked if other.source == problem.source]):
            if problem.is_function:
                return min((changed_code(problem, other) for other in locked), key=len)
            is_same_text = any(other.text == problem.text for other in locked)
            return (
                "the source of a callee, or a constant that it reads, changed" if is_same_text else "its source changed"
            )
        if all(other.space != problem.space for other in same_source):
            return _CONFIGS_CHANGED
        if any(other.arguments == problem.arguments for other in same_source):
            return _CONFIGS_CHANGED
        is_known_key = any(other.tuning_key == problem.tuning_key for other in same_source)
        return f"its sizes changed: {format_key(problem.arguments) if is_known_key else problem.label} is new"


def _difference(use: Use, tuned: Sequence[Use]) -> str:
    if not tuned:
        return _CONFIGS_CHANGED
    if not (same_sizes := [other for other in tuned if other.sizes == use.sizes]):
        return f"its sizes changed: {use.sizes} is new"
    if any(other.arguments == use.arguments for other in same_sizes):
        return _CONFIGS_CHANGED
    return "its arguments or their sizes changed"


def _outside(winner: Winner) -> str:
    return f"{_CONFIGS_CHANGED}: its winner, {format_values(winner.config)}, is not among them"
