"""The request with which a method asks a proposer for designs, and the proposals that it gets back."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from farl_jax.designs.design import RAW_OBSERVATION, Design, Novelty
from farl_jax.learners import Learner, network_size_of
from farl_jax.learners.settings import tunable_settings
from farl_jax.runs.entries import Entry, Prediction, Refusal
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.task import LoadedTask

# The ways to write a design. The first four are FARL's, and prompts/operators.md.jinja says what each one asks for.
Operator = Literal[
    "fresh", "mutate", "rebalance", "cross",
    "reflect", "explore", "guard", "evolve", "one_term", "follow", "differ", "codesign",
]  # fmt: skip
# The names of the metrics that a prediction can be about. `MILESTONE` is a prefix for a milestone's name.
OUTCOME, TRAINING_OUTCOME, MILESTONE = "outcome", "training_outcome", "milestone:"


class MetricDescription(NamedTuple):
    """What a proposer is told about one of the evaluator's metrics.

    Attributes:
        meaning: What it measures, in words.
        limits: Its least and its greatest permitted mean. Either may be None.
    """

    meaning: str
    limits: tuple[float | None, ...]


@dataclass(frozen=True, eq=False)
class TaskDescription:
    """Everything that a proposer is told about a task. It holds neither the task's name nor its code.

    Attributes:
        goal: The task's goal in words.
        outcome: What the evaluator measures, in words.
        horizon: The maximum number of steps in an episode.
        milestones: A description of each milestone, by name.
        interface: The observation fields and the action space that programs can use.
        hint: The user's advice to the proposer, or an empty string.
        evaluator_metrics: The meaning and the limits of each of the evaluator's metrics, by name.
        allows_controllers: Whether a design counts if its policy only copies actions that its program computes.
    """

    goal: str
    outcome: str
    horizon: int
    milestones: dict[str, str]
    interface: Interface
    hint: str = ""
    evaluator_metrics: dict[str, MetricDescription] = field(default_factory=dict)
    allows_controllers: bool = True

    @classmethod
    def of(cls, task: LoadedTask, hint: str = "") -> "TaskDescription":
        """Describe a loaded task.

        Args:
            task: The task to describe.
            hint: The user's advice to the proposer.

        Returns:
            The parts of the task that a proposer may see.
        """
        definition = task.definition
        metrics = {name: MetricDescription(m.meaning, m.limits) for name, m in definition.metrics.items()}
        return cls(
            definition.goal,
            definition.outcome,
            definition.horizon,
            dict(definition.milestones),
            task.interface,
            hint,
            metrics,
        )

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that a prediction can be about: both outcomes, and each milestone's rate."""
        return [OUTCOME, TRAINING_OUTCOME, *(MILESTONE + name for name in self.milestones)]


class Finding(NamedTuple):
    """A hypothesis retrieved from FARL's scientific memory, and whether it was formed on the current task."""

    hypothesis: Hypothesis
    same_task: bool


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a search has observed so far, in the form in which a proposer may see it.

    Attributes:
        description: The task's goal, milestones, fields and actions.
        probe: The episodes of random actions that were recorded before the search.
        recent: The episodes of the last few waves, one item per wave, with the latest first.
        entries: The designs trained so far with their results, best first.
        sensed: The episodes of the briefly trained explorer, or None if the search has none.
        lessons: Hypotheses retrieved from FARL's scientific memory.
        history: Every design's result in every wave, with those that failed, in the order trained.
        training_steps: The lengths of the ever longer trainings that the winning design goes through, if known.
        populations: The most pairs of a learner and a network that a wave can train, or None if there is no such limit.
        later_rounds: The number of later waves that will take new designs, if known.
    """

    description: TaskDescription
    probe: Episodes
    recent: list[Episodes] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    sensed: Episodes | None = None
    lessons: list[Finding] = field(default_factory=list)
    history: list[Entry] = field(default_factory=list)
    training_steps: tuple[int, ...] = ()
    populations: int | None = None
    later_rounds: int | None = None


@dataclass(frozen=True)
class Proposal:
    """A design as a proposer writes it, before it has been checked.

    Attributes:
        reward: The source of the reward program.
        learner: The name of one of the request's `learners`.
        observation: The source of the observation program. The default passes the raw observation on.
        hyperparameters: Changes to the hyperparameters of the request's learner of that name.
        weights: Non-negative factors for the reward's terms, by name. A term that is not listed has the weight 1.
        rationale: The proposer's reason for the design, in a sentence.
        network: The name of the network, such as `default` or `wide`.
        exploration: The name of the exploration profile, such as `native` or `novelty`.
        prediction: What the proposer expects of the reward (FARL, Table A5), if it says so.
        domain: The lower and upper bounds within which real-valued hyperparameters may be tuned, by name.
        rating: The proposer's opinion of the design, from -1 to 1. A `rated` request asks for it.
        novelty: The weight, coordinates and scales of the bonus, for a profile that has one. By default they follow
            from the reward's size and the probe.
    """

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
    novelty: Novelty | None = None

    @classmethod
    def of(cls, design: Design, templates: tuple[Learner, ...]) -> "Proposal":
        """Turn a design back into a proposal, as the starting point for a variant of it.

        Args:
            design: The design to copy.
            templates: The request's `learners`. The design's network is named relative to the one of the same name.

        Returns:
            A proposal with the design's programs, weights, learner, network and exploration profile, but no relay.
        """
        learner = design.learner
        template = next((template for template in templates if template.name == learner.name), learner)
        return cls(
            design.reward,
            learner.name,
            design.observation,
            tunable_settings(learner),
            design.weights,
            network=network_size_of(learner, template),
            exploration=design.exploration.profile,
        )


class Repair(NamedTuple):
    """A refused proposal, to be sent back to the proposer.

    Attributes:
        proposal: The proposal that was refused.
        cause: The reason for the refusal.
        reversed_terms: The reward's terms that favour worse outcomes, if that is the cause.
        repeated: Whether the design's only fault is that the search already has it.
    """

    proposal: Proposal
    cause: str
    reversed_terms: tuple[str, ...] = ()
    repeated: bool = False


@dataclass(frozen=True, eq=False)
class Request:
    """A method's request for designs.

    Attributes:
        operator: How to write the designs, such as `fresh`, or `mutate`, `rebalance` or `cross` with parents.
        count: The number of designs to write.
        evidence: The task's description, and what the search has observed so far.
        learners: The learners that a design may use, with the batch shapes that the budget fixes.
        steps: The number of environment steps for which the designs will train.
        seed: Integers that distinguish this request from similar ones. Use them to seed any randomness.
        parents: The trained designs that the operator works from.
        observation: The source of an observation program that the designs must use, or None to leave it open.
        repair: A refused proposal. If it is set, the request asks for a repaired version of that one proposal.
        fixed_learner: Whether the designs use the first learner unchanged, whatever the proposals say about learner,
            hyperparameters, network and exploration.
        diverse: Whether an LLM is asked to make the designs differ from each other.
        plain: Whether the request asks for programs only. Its prompt then shows no results except those of `parents`,
            `others` and `failures`.
        rated: Whether the proposer should also give each design a `rating`.
        others: Further trained designs that are shown for comparison.
        failures: Earlier refusals that are shown to the proposer.
        warm_start: Whether a design with its first parent's observation program and network starts from its weights.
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
    fixed_learner: bool = False
    diverse: bool = True
    plain: bool = False
    rated: bool = False
    others: tuple[Entry, ...] = ()
    failures: tuple[Refusal, ...] = ()
    warm_start: bool = False
