"""The results of training and evaluating one lane. The engine produces them, and the ledger stores them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import AliasChoices, Field

from farl_jax.tasks.metrics import violation


@dataclass(frozen=True)
class Checkpoint:
    """One point of a learning curve, which summarises the training since the previous point.

    Means over episodes count only those that ended in this interval and that no relay assisted. If there were none,
    these means are None or empty.

    Attributes:
        steps: The lane's total number of training steps at this point.
        episodes: The number of unassisted episodes that ended in the interval.
        outcome: The episodes' mean outcome.
        episode_return: The episodes' mean return under the design's reward, without any novelty bonus.
        length: The episodes' mean length in steps.
        milestones: The share of the episodes that reached each milestone.
        terms: Each reward term's unweighted mean over the steps that the learner took.
        learner_metrics: The mean of each of the learner's metrics. It is empty if the learner made no update.
        source_steps: The number of steps in the interval that a relay's source policy took.
        handoffs: The number of times in the interval that the source policy handed over to the learner.
    """

    steps: int
    episodes: int
    outcome: float | None
    episode_return: float | None
    length: float | None
    milestones: dict[str, float]
    terms: dict[str, float]
    # Runs of format 1 store this field under the name `optimiser`.
    learner_metrics: Annotated[dict[str, float], Field(validation_alias=AliasChoices("learner_metrics", "optimiser"))]
    source_steps: int = 0
    handoffs: int = 0


@dataclass(frozen=True)
class Score:
    """The evaluator's results for a policy over a set of evaluation episodes.

    Attributes:
        outcomes: Each episode's outcome.
        milestones: For each milestone, whether each episode reached it.
        steps: The total number of environment steps in the episodes.
        gainful_failures: The lengths of the episodes that raised their outcome by ending early without success.
        metrics: For each of the evaluator's metrics, its value in each episode, or None where it has none.
        limits: The least and the greatest permitted mean of each metric that has a limit. Either may be None.
    """

    outcomes: list[float]
    milestones: dict[str, list[bool]]
    steps: int
    gainful_failures: list[int] = field(default_factory=list)
    metrics: dict[str, list[float | None]] = field(default_factory=dict)
    limits: dict[str, list[float | None]] = field(default_factory=dict)

    def rate(self, milestone: str) -> float:
        """Return the share of the episodes that reached a milestone."""
        return sum(self.milestones[milestone]) / len(self.outcomes)

    @property
    def mean(self) -> float:
        """The mean outcome of the episodes."""
        return sum(self.outcomes) / len(self.outcomes)

    @property
    def standing(self) -> tuple[float, float]:
        """A sort key that is larger for a better policy: less violation of the limits first, and then a higher mean."""
        return -violation_of([self]), self.mean


def metric_means(scores: Sequence[Score]) -> dict[str, float | None]:
    """Return each metric's mean over all episodes of some policies, or None if no episode has a value."""
    known = {name: [v for score in scores for v in score.metrics[name] if v is not None] for name in scores[0].metrics}
    return {name: statistics.fmean(values) if values else None for name, values in known.items()}


def violation_of(scores: Sequence[Score]) -> float:
    """Return how badly the `metric_means` of some policies break the limits. It is 0 if all hold, or there are none."""
    return violation(metric_means(scores), scores[0].limits) if scores else 0.0


@dataclass(frozen=True)
class LaneResult:
    """The result of training one lane and scoring its final policy.

    Attributes:
        status: `ok`, or the name of the fault that stopped the lane.
        trained_steps: The number of training steps, including `reused_steps`.
        curve: The learning curve.
        score: The deterministic policy's score, or None if the lane has a fault.
        drift: The distance that training moved the actor's weights, divided by their initial norm.
        reused_steps: The number of steps that were taken in an earlier wave, from which the lane resumed.
        extent: How far its best training episodes ranged, on a logarithmic scale, or None if it kept none.
        policy_steps: The training steps of the checkpoint whose policy was kept and scored, or None if it is the last.
    """

    status: str
    trained_steps: int
    curve: list[Checkpoint]
    score: Score | None
    drift: float | None = None
    reused_steps: int = 0
    extent: float | None = None
    policy_steps: int | None = None

    @property
    def training_outcome(self) -> float:
        """The mean outcome over the learning curve, or 0 if it has none. It is higher for a lane that learns sooner."""
        points = [point.outcome for point in self.curve if point.outcome is not None]
        return sum(points) / len(points) if points else 0.0

    @property
    def source_steps(self) -> int:
        """The total number of training steps that a relay's source policy took."""
        return sum(point.source_steps for point in self.curve)

    @property
    def handoffs(self) -> int:
        """The total number of times that a relay's source policy handed over to the learner."""
        return sum(point.handoffs for point in self.curve)
