"""Sharing out a command's inputs among planners: by target, and a process of its own for each script."""

from collections import defaultdict
from collections.abc import Sequence

from ktool.build.job import Assignment
from ktool.build.plans import Planning
from ktool.errors import reading
from ktool.inputs.gather import Group, Work
from ktool.inputs.targets import resolve_targets
from ktool.store.store import Store
from ktool.targets import Target
from ktool.variants import CONSUMERS, JIT

_SCRIPT_PLANNER = "ktool.capture.planner:ScriptPlanner"


def assign(
    work: Work, targets: Sequence[str], consumers: Sequence[str], vary: Sequence[str], tensors: str, store: Store
) -> list[Assignment]:
    wanted = tuple(consumers or CONSUMERS)
    assignments = []
    for target, groups in _groups_by_target(work, targets).items():
        planning, share = Planning(target, tuple(vary)), Work(groups)
        if share.kernels:
            assignments.append(Assignment.declared(planning, share.kernels, consumers))
        assignments += [Assignment.declared(planning, [recording], [JIT]) for recording in share.recordings]
        assignments += [Assignment(planning, _SCRIPT_PLANNER, (s, tensors, store), wanted) for s in share.scripts]
    return assignments


def _groups_by_target(work: Work, given: Sequence[str]) -> dict[Target, list[Group]]:
    """-t applies to every input. Without it, each manifest has its own targets, and other inputs get them all."""
    if given:
        return dict.fromkeys(resolve_targets(given), work.groups)
    groups: dict[Target, list[Group]] = defaultdict(list)
    for group in work.groups:
        if group.manifest:
            with reading(f"{group.manifest}: targets"):
                targets = resolve_targets(group.targets)
        else:
            targets = list(groups) or resolve_targets([])
        for target in targets:
            groups[target].append(group)
    return groups
