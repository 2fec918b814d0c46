"""Record the timings that the search is tested on. On a GPU: python tests/record_timings.py MANIFEST SAMPLES FILE"""

import json
import sys
from pathlib import Path

from ktool.build.pool import BuildOptions, CompilePool
from ktool.cli.render import meters
from ktool.inputs.manifest import read_manifest
from ktool.store.opening import open_store
from ktool.tune.search.trial_client import TrialClient
from ktool.tune.services import load_gpu_worker
from ktool.tune.trials import Fault, Trial
from ktool.workers.calls import Service
from ktool.workers.capacity import default_jobs
from ktool.workers.group import WorkerGroup


def record(manifest, samples, store):
    kernels = read_manifest(manifest).kernels
    options, shapes = BuildOptions(default_jobs(), 600), {}
    with (
        meters.progress() as progress,
        WorkerGroup() as worker_group,
        CompilePool(store, worker_group, options, progress) as pool,
    ):
        trial_client = TrialClient(lambda: worker_group.start(Service(load_gpu_worker, kernels, store)), 60)
        for position, plan in enumerate(trial_client.worker.proxy().plan()):
            shapes[plan.label] = _timings_of(plan, position, samples, trial_client, pool, store)
    return {"device": plan.target.device, "microseconds": shapes}


def _timings_of(plan, position, samples, trial_client, pool, store):
    """Of a kernel or a function. A config that cannot run, or is wrong by a reference, has none."""
    pool.submit(plan.tasks)
    built = [[future.result().binary for future in pool.submit(candidate.tasks)] for candidate in plan.candidates]
    trial_client.select(position, lambda index: [(binary.key, store.read_files(binary)) for binary in built[index]])
    usable = (n for n, c in enumerate(plan.candidates) if not (c.refusal or any(binary.verdict for binary in built[n])))
    trials = {index: trial_client.check(index, plan.candidates[index].name, {}) for index in usable}
    timed = trial_client.time(
        [n for n, trial in trials.items() if isinstance(trial, Trial) and not trial.fault], samples
    )
    if isinstance(timed, Fault):
        raise SystemExit(f"{plan.title}: {timed.reason}")
    return {plan.candidates[index].name: [round(time, 1) for time in times] for index, times in timed.items()}


if __name__ == "__main__":
    recorded = record(Path(sys.argv[1]), int(sys.argv[2]), open_store())
    Path(sys.argv[3]).write_text(json.dumps(recorded, separators=(",", ":")) + "\n")
