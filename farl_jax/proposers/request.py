"""What a method asks a proposer to write, and what it gets back."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from farl_jax.designs.design import RAW_OBSERVATION, Design
from farl_jax.learners import Learner, network_of
from farl_jax.learners.settings import tunable_settings
from farl_jax.runs.entries import Entry, Prediction, Refusal
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.task import LoadedTask

# prompts/operators.md.jinja says what each asks for.
Operator = Literal[
    "fresh", "mutate", "rebalance", "cross",
    "reflect", "explore", "guard", "evolve", "one_term", "follow", "differ", "codesign",
]  # fmt: skip
OUTCOME, TRAINING_OUTCOME, MILESTONE = "outcome", "training_outcome", "milestone:"


@dataclass(frozen=True, eq=False)
class TaskDescription:
    """All that a proposer is told of a task, with the user's `hint`. It holds neither the task's name nor its code."""

    goal: str
    outcome: str
    horizon: int
    milestones: dict[str, str]
    interface: Interface
    hint: str = ""

    @classmethod
    def of(cls, task: LoadedTask, hint: str = "") -> "TaskDescription":
        stated = task.definition
        return cls(stated.goal, stated.outcome, stated.horizon, dict(stated.milestones), task.interface, hint)

    @property
    def metrics(self) -> list[str]:
        """What a prediction can be about."""
        return [OUTCOME, TRAINING_OUTCOME, *(MILESTONE + name for name in self.milestones)]


class Lesson(NamedTuple):
    """A retrieved hypothesis, and whether it was formed on the task at hand."""

    hypothesis: Hypothesis
    same_task: bool


@dataclass(frozen=True, eq=False)
class Evidence:
    """The probe, the latest waves' episodes, the entries so far (best first), the explorer's episodes and memory."""

    description: TaskDescription
    probe: Episodes
    recent: list[Episodes] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    sensed: Episodes | None = None
    lessons: list[Lesson] = field(default_factory=list)


@dataclass(frozen=True)
class Proposal:
    """An unchecked design. `hyperparameters` are changes to the request's learner of that name."""

    reward: str
    learner: str
    observation: str = RAW_OBSERVATION
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    rationale: str = ""
    network: str = "default"
    exploration: str = "native"
    prediction: Prediction | None = None
    domain: dict[str, tuple[float, float]] = field(default_factory=dict)
    rating: float = 0.0

    @classmethod
    def of(cls, design: Design, templates: tuple[Learner, ...]) -> "Proposal":
        learner = design.learner
        template = next((template for template in templates if template.name == learner.name), learner)
        return cls(
            design.reward,
            learner.name,
            design.observation,
            tunable_settings(learner),
            design.weights,
            network=network_of(learner, template),
            exploration=design.exploration.profile,
        )


class Repair(NamedTuple):
    """A refused proposal and the cause. `reversed_terms` are those that pay for the opposite of the outcome.

    A `repeated` design has no fault but that the search already has it.
    """

    proposal: Proposal
    cause: str
    reversed_terms: tuple[str, ...] = ()
    repeated: bool = False


@dataclass(frozen=True, eq=False)
class Request:
    """`count` designs, made by `operator` from `parents`, to be trained for `steps`.

    `learners` are those permitted, with the batch shapes that the budget fixes; with `fixed_solver`, the
    first is used as it is. `seed` sets this request apart from others like it. `observation` is a program
    that the designs must use. With `repair`, the request is for that one proposal, mended.

    A `plain` request is for programs alone, and is shown no results but its parents', the `others` and the
    `failures`. A `rated` one also asks for the proposer's opinion of each.
    """

    operator: Operator
    count: int
    evidence: Evidence
    learners: tuple[Learner, ...]
    steps: int
    seed: tuple[int, ...]
    parents: tuple[Entry, ...] = ()
    observation: str | None = None
    repair: Repair | None = None
    fixed_solver: bool = False
    diverse: bool = True
    plain: bool = False
    rated: bool = False
    others: tuple[Entry, ...] = ()
    failures: tuple[Refusal, ...] = ()
