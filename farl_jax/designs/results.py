"""The results of training and evaluating one lane."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AliasChoices, Field


@dataclass(frozen=True)
class Checkpoint:
    """Training since the previous checkpoint, up to `steps`.

    `outcome`, `episode_return`, `length` and `milestones` are means over the unassisted `episodes` that
    ended, and None or empty if none did. `terms` are unweighted means over the learner's steps. `learner_metrics`
    is empty before the first update. `source_steps` of the steps were a relay source's.
    """

    steps: int
    episodes: int
    outcome: float | None
    episode_return: float | None
    length: float | None
    milestones: dict[str, float]
    terms: dict[str, float]
    # Runs of format 1 store this under the second name.
    learner_metrics: Annotated[dict[str, float], Field(validation_alias=AliasChoices("learner_metrics", "optimiser"))]
    source_steps: int = 0
    handoffs: int = 0


@dataclass(frozen=True)
class Score:
    """The evaluator's verdict on a deterministic policy: each episode's outcome and milestone flags."""

    outcomes: list[float]
    milestones: dict[str, list[bool]]
    steps: int

    def rate(self, milestone: str) -> float:
        return sum(self.milestones[milestone]) / len(self.outcomes)

    @property
    def mean(self) -> float:
        return sum(self.outcomes) / len(self.outcomes)


@dataclass(frozen=True)
class LaneResult:
    """`status` is `ok` or names the fault; a lane with a fault has no `score`.

    `drift` is how far training moved the actor's weights, as a share of their first length. Of the
    `trained_steps`, the first `reused_steps` were taken in an earlier wave.
    """

    status: str
    trained_steps: int
    curve: list[Checkpoint]
    score: Score | None
    drift: float | None = None
    reused_steps: int = 0

    @property
    def training_outcome(self) -> float:
        """The evaluator's mean over the learning curve: high for a lane that gets there early."""
        points = [point.outcome for point in self.curve if point.outcome is not None]
        return sum(points) / len(points) if points else 0.0

    @property
    def source_steps(self) -> int:
        return sum(point.source_steps for point in self.curve)

    @property
    def handoffs(self) -> int:
        return sum(point.handoffs for point in self.curve)
