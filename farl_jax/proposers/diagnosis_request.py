"""The request with which FARL asks a proposer why designs fall short, and the suggestions that it gets back."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from farl_jax.learners import Learner
from farl_jax.proposers.request import Evidence, Proposal
from farl_jax.runs.entries import Entry
from farl_jax.runs.hypotheses import Axis, Explanation

# FARL's three points of view. The planner asks where the behaviour stops making progress, the diagnosis examines the
# reward and the optimiser, and the critic offers rival explanations.
Role = Literal["planner", "diagnosis", "critic"]


class EarlyAndLate(NamedTuple):
    """A quantity's mean over the first quarter of training, and over the last quarter."""

    early: float
    late: float


class MilestoneRates(NamedTuple):
    """How often a design reaches one milestone.

    Attributes:
        rate: The share of the selection episodes in which the deterministic policy reaches it.
        training: The share of early and of late training episodes that reach it.
        dynamics: A label for how that share changed during training, such as `collapse`.
    """

    rate: float
    training: EarlyAndLate
    dynamics: str


@dataclass(frozen=True, eq=False)
class Report:
    """A summary of one design's training for diagnosis, averaged over seeds.

    In ablation A2, which hides learning curves, every field but `entry` keeps its default.

    Attributes:
        entry: The trained design with its results.
        outcome: The outcome of the training episodes.
        episode_return: The return of the training episodes under the design's own reward.
        stages: The rates of each milestone, by name.
        frontier: The first milestone that the design does not reach reliably.
        relay_from: A milestone from which a relay could start, because an earlier policy reaches it.
        terms: The weighted mean per step of each reward term.
        learner_metrics: The metrics that the learner's update reports.
        agreement: The correlation of the return with the outcome over training.
        farmed: Whether the policy collects a high return without making progress on the task (reward hacking).
    """

    entry: Entry
    outcome: EarlyAndLate | None = None
    episode_return: EarlyAndLate | None = None
    stages: dict[str, MilestoneRates] = field(default_factory=dict)
    frontier: str | None = None
    relay_from: str | None = None
    terms: dict[str, EarlyAndLate] = field(default_factory=dict)
    learner_metrics: dict[str, EarlyAndLate] = field(default_factory=dict)
    agreement: float | None = None
    farmed: bool = False


@dataclass(frozen=True)
class Suggestion:
    """An explanation of why a design falls short, with the change that would test it.

    Attributes:
        subject: The id of the design that is explained, which must be in one of the request's `reports`.
        explanation: The claim, the part of the design (axis) that it blames, and the metric that should rise.
        change: The subject with the change made. Only the part that lies on the explanation's axis is used.
        readiness: The change for the axis `relay`: the source of a reward program with one term, which becomes positive
            when the learner should take over from the earlier policy.
    """

    subject: str
    explanation: Explanation
    change: Proposal
    readiness: str = ""


@dataclass(frozen=True, eq=False)
class DiagnosisRequest:
    """FARL's request for explanations of why some trained designs fall short.

    Attributes:
        role: The point of view to take. The `planner` asks where the behaviour stops making progress, the `diagnosis`
            examines the reward and the optimiser, and the `critic` offers rival explanations.
        count: The maximum number of suggestions.
        reports: A summary of the training of each design to explain.
        evidence: The task's description, and what the search has observed so far.
        learners: The learners that a changed design may use.
        axes: The parts of a design that a suggestion may change, such as `reward` or `hyperparameters`.
        steps: The number of steps per lane for which a test will train.
        seed: Integers that distinguish this request from similar ones. Use them to seed any randomness.
        others: The suggestions of the other two roles. Only the critic gets them.
    """

    role: Role
    count: int
    reports: tuple[Report, ...]
    evidence: Evidence
    learners: tuple[Learner, ...]
    axes: tuple[Axis, ...]
    steps: int
    seed: tuple[int, ...]
    others: tuple[Suggestion, ...] = ()
