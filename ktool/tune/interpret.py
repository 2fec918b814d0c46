"""`ktool autotune --interpret`: run each config in Triton's interpreter and check it. Nothing is timed or stored."""

from collections.abc import Sequence

from ktool.build.job import plans_from
from ktool.build.plans import Plan
from ktool.launches import Declared
from ktool.progress import Progress
from ktool.targets import Target
from ktool.tune.rig import Rig
from ktool.tune.screening import Screening
from ktool.tune.trials import Tally, tally
from ktool.variants import JIT
from ktool.workers import NO_GPU, Crew

_ACTIVITY = "Interpreting"
_WORKER = "ktool.tune.worker:InterpreterWorker"


def interpret(
    declarations: Sequence[Declared], target: Target, timeout: float, progress: Progress
) -> list[tuple[Plan, Tally]]:
    """`target` only answers the kernels' questions about the device."""
    results = []
    with Crew() as crew:
        environment = {**NO_GPU, "TRITON_INTERPRET": "1"}
        rig = Rig(lambda: crew.start(_WORKER, declarations, target, environment=environment), timeout)
        plans = plans_from(rig.worker, JIT)
        progress.expect(_ACTIVITY, sum(len(plan.candidates) for plan in plans))
        for position, plan in enumerate(plans):
            rig.select(position, lambda index: ("", {}))
            screening = Screening(plan, rig)
            for index in range(len(plan.candidates)):
                screening.run(index)
                progress.advance(_ACTIVITY)
            results.append((plan, tally(screening.trials)))
    return results
