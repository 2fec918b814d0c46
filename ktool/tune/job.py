"""`ktool autotune`."""

from collections.abc import Sequence
from dataclasses import dataclass

from ktool.build.pool import BuildOptions, CompilePool
from ktool.capture.script import Program
from ktool.launches import Declared
from ktool.progress import Progress, tracked
from ktool.store.journal import Journal
from ktool.store.layer import name_of
from ktool.store.store import Store
from ktool.targets import Target
from ktool.tune.budget import UNLIMITED, Budget
from ktool.tune.declared import tune_declared
from ktool.tune.gpus import Gpus, LocalGpus
from ktool.tune.results import TuneReport, Used
from ktool.tune.script_job import ScriptTuning
from ktool.tune.search import Tools
from ktool.workers import Crew


@dataclass(frozen=True)
class TuneOptions:
    build: BuildOptions
    trial_timeout: float
    budget: Budget = UNLIMITED
    force: bool = False
    graphs: bool = False
    target: Target | None = None  # which of the GPUs, for declared kernels
    cluster: Gpus | None = None  # in place of this machine's, for declared kernels


def tune(
    declarations: Sequence[Declared], scripts: Sequence[Program], store: Store, options: TuneOptions, progress: Progress
) -> TuneReport:
    report = TuneReport()
    with Crew() as crew, CompilePool(store, crew, options.build, progress) as pool:
        tools = Tools(store, pool, Journal(store), progress, options.force, options.graphs)
        if declarations:
            gpus = options.cluster or LocalGpus(crew, declarations, options.target, store, options.trial_timeout)
            tune_declared(declarations, crew, gpus, tools, options.budget, report)
        for script in tracked(scripts, "Scripts", progress):
            tuning = ScriptTuning(script, crew, tools, options.trial_timeout, options.budget)
            tuning.run()
            known = {name_of(finding.winner) for finding in report.findings if finding.winner}
            report.findings += [finding for name, finding in tuning.findings.items() if name not in known]
            report.used += [Used(script, choice) for choice in tuning.choices]
            report.devices |= tuning.devices
            report.notes += tuning.notes
            report.compiled += tuning.compiled
            report.trials += tuning.trials
        report.compiled += pool.compiled
    report.trials += sum(finding.trials for finding in report.findings)
    return report
