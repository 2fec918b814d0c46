"""What `ktool autotune` found."""

from dataclasses import dataclass, field

from ktool.build.plans import Plan
from ktool.store.records import Artifact, Winner
from ktool.targets import Target
from ktool.tune.search import Finding


@dataclass(frozen=True)
class Used:
    """An input goes by this winner, or by these timings of Inductor's."""

    input: object
    choice: Winner | Artifact
    plan: Plan | None = None  # of a declared launch


@dataclass
class TuneReport:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    compiled: int = 0
    trials: int = 0
    used: list[Used] = field(default_factory=list)
    devices: dict[str, Target] = field(default_factory=dict)  # by model
