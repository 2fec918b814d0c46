"""Building less than was planned: one shard of it, or only the configs that have won."""

import re
from dataclasses import dataclass, replace

from ktool.build.plans import Candidate, CompileTask, Plan
from ktool.errors import InputError
from ktool.store.store import Store
from ktool.store.winners import to_build


@dataclass(frozen=True)
class Shard:
    """A variant's key decides its shard, so that machines agree without having planned the same."""

    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise InputError(f"'{text}' is not a shard. Write it like 2/8, counting from 1.")
        return cls(int(found[1]), int(found[2]))

    def has(self, task: CompileTask) -> bool:
        return int(task.variant.key, 16) % self.count == self.number - 1

    def part_of(self, plan: Plan) -> Plan:
        plan = plan.by_variant()
        candidates = list(filter(self._has_candidate, plan.candidates))
        return replace(plan, candidates=candidates, is_partial=len(candidates) < len(plan.candidates))

    def _has_candidate(self, candidate: Candidate) -> bool:
        return self.has(candidate.task) if candidate.task else self.number == 1


WHOLE = Shard()


def winners_of(plan: Plan, store: Store) -> Plan:
    """A launch that has no winner keeps all its configs, since the program will want them all."""
    problem, target = plan.problem, plan.target
    winners = to_build(filter(None, [plan.imported, *store.winners(problem.kernel)]), problem, target)
    narrowed = plan.only(*(winner.config for winner in winners))
    if narrowed.candidates or plan.is_tentative:
        return narrowed
    if len(plan.candidates) == 1:
        return plan
    device = target.name if target.any_model else target.device
    return replace(
        plan,
        note=f"it has no winner{problem.label and ' for '}{problem.label} on {device}, so all its configs are built",
    )
