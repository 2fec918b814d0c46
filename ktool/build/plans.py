"""What a planner reports: plain data that the command's process can hold without importing Triton."""

from dataclasses import dataclass, field, replace
from typing import Any

from ktool.model.graphs import GraphName
from ktool.model.signatures import ArgumentPath
from ktool.model.targets import Target
from ktool.model.variants import Config, Variant, format_values
from ktool.store.records import Binary, Graph, Problem, Winner
from ktool.workers.calls import Message


@dataclass(frozen=True)
class PlannerOptions:
    """What a planner is asked for."""

    target: Target
    vary: tuple[str, ...] = ()  # patterns for the integer parameters whose other specialisations are wanted too
    cover: bool = False  # whether plans are to say which arguments vary
    graphs: bool = False  # whether a script's compiled graphs are wanted


@dataclass
class Messages:
    """What there is to tell the user, beside the variants."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # any of these fails the command
    failures: list[str] = field(default_factory=list)  # as errors, but each is a script that did not reach its end

    def add(self, other: "Messages") -> None:
        for name in ("notes", "warnings", "errors", "failures"):
            setattr(self, name, list(dict.fromkeys([*getattr(self, name), *getattr(other, name)])))


@dataclass(frozen=True)
class Need:
    """On a GPU, a script's autotuner would time these configs for this problem."""

    problem: Problem
    configs: list[Config]


@dataclass
class Needs:
    """The choices that a script would make on a GPU, as far as its plans do not show them."""

    winners: list[Need] = field(default_factory=list)
    timings: list[str] = field(default_factory=list)  # operators, where the store has none of Inductor's


@dataclass(frozen=True)
class CompileTask:
    """A variant, with all that a compiler in another process needs to build it."""

    variant: Variant
    config: Config
    target: Target
    place: str  # `file.py:12`
    payload: bytes
    original_places: dict[str, str]  # where the kernel is Inductor's copy
    recipe: bytes = b""  # what `ktool repro` writes its script from
    is_watched: bool = False  # the user's hooks want its intermediate code
    family: str = ""  # the same for variants that differ only in options, and so mostly have the same TTIR
    effort: float = 0  # a guess at how long it compiles, beside other tasks
    environment: dict[str, str] = field(default_factory=dict)  # the planner's, with what user code has set
    triton_folder: str = ""  # the planner's
    is_remote: bool = False  # it goes to another machine, and `environment` has only what the compiler needs

    def in_users_terms(self, reason: str) -> str:
        place, separator, rest = reason.partition(": ")
        return self.original_places.get(place, place) + separator + rest


@dataclass(frozen=True)
class ListenerFiles:
    """The files of a built variant, for the user's hooks on Triton's compiler."""

    files: dict[str, bytes]  # by extension
    times: bytes | None = None  # Triton's CompileTimes, pickled, if it has just been compiled


@dataclass(frozen=True)
class Compiled:
    """What a compiler made of a task."""

    binary: Binary
    files: dict[str, bytes]  # by extension
    will_repeat: bool = True  # whether another compile would end the same way, so that this can be stored
    listener_files: ListenerFiles | None = None
    additions: dict[str, Any] | None = None  # the back end's part of the metadata, if duplicates may share it


@dataclass(frozen=True)
class Duplicate:
    """A compiler stopped at a TTGIR that another variant has too."""

    metadata: bytes  # so far


@dataclass(frozen=True)
class BackEndClaim(Message[bool]):
    """A compiler has reached the TTGIR. The reply says whether to run the back end, or to stop as a Duplicate."""

    digest: str  # of all that the back end would be given


@dataclass(frozen=True)
class EarlyTasks(Message[None]):
    """These tasks will be among a planner's plans, so the compilers can start before it has finished."""

    tasks: list[CompileTask]


@dataclass(frozen=True)
class WatchedTasks(Message[list[ListenerFiles | None]]):
    """A planner waits for these to be built, to pass their files to the user's hooks. None stands for a failure."""

    tasks: list[CompileTask]


@dataclass(frozen=True)
class Candidate:
    config: Config
    task: CompileTask | None = None
    refusal: str = ""  # why there is no task: it failed before reaching the compiler
    grid: tuple[int, ...] | None = None  # given if the config affects its launch only through this and its binary
    other_tasks: tuple[CompileTask, ...] = ()  # A function may launch several variants with one config, or none.
    is_deferred: bool = False  # Its tasks are worked out only if a search gets to it.

    @property
    def tasks(self) -> list[CompileTask]:
        return [self.task, *self.other_tasks] if self.task else []

    @property
    def name(self) -> str:
        return format_values(self.config) or "default"


@dataclass(frozen=True)
class Plan:
    """The candidates of one launch, for one target and consumer."""

    problem: Problem
    label: str
    target: Target
    consumer: str
    candidates: list[Candidate]
    setup: str = ""  # digest of the arguments' descriptions, the grids and the checks
    declares_configs: bool = False
    note: str = ""
    is_extra: bool = False  # no input has this launch, but a run at another size would
    is_tentative: bool = False  # Inductor may add these configs on the GPU, and then the launch has a winner
    is_general: bool = False  # it is extra, and its binaries assume nothing about the arguments that vary
    varying: frozenset[ArgumentPath] = (
        frozenset()
    )  # under --cover, those that this kernel's launches have varied so far
    imported: Winner | None = None  # the input says that this config won
    declared_arguments: str = ""  # digest of their descriptions, if a manifest or the flags declare the launch
    is_partial: bool = False  # other shards have the rest of its candidates
    module: str = ""  # the text, if the kernel is a module of Inductor's
    grid_expression: str = ""  # as it was declared

    def only(self, *configs: Config | None) -> "Plan":
        return replace(self, candidates=[candidate for candidate in self.candidates if candidate.config in configs])

    @property
    def configs(self) -> list[Config]:
        return [candidate.config for candidate in self.candidates]

    @property
    def tasks(self) -> list[CompileTask]:
        return [task for candidate in self.candidates for task in candidate.tasks]

    def by_variant(self) -> "Plan":
        """With a candidate for each variant that a function's config launches, as a build reports them."""
        if not self.problem.is_function:
            return self
        refused = [candidate for candidate in self.candidates if candidate.refusal]
        return replace(self, candidates=[Candidate(c.config, t) for c in self.candidates for t in c.tasks] + refused)

    @property
    def title(self) -> str:
        return f"{self.problem.kernel} ({self.label})" if self.label else self.problem.kernel


@dataclass(frozen=True)
class PlannedGraph:
    """A graph that torch.compile has made in a capture."""

    name: GraphName
    target: Target
    modules: tuple[str, ...]  # the text of its kernels
    key: str = ""  # torch's, if it has made one
    reason: str = ""  # why it has no record
    record: Graph | None = None
    content: bytes = b""
    key_parts: dict[str, str] = field(default_factory=dict)
