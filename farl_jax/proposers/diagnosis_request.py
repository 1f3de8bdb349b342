"""What a method asks a proposer to explain, and what it gets back."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from farl_jax.learners import Learner
from farl_jax.proposers.request import Evidence, Proposal
from farl_jax.runs.entries import Entry
from farl_jax.runs.hypotheses import Axis, Explanation

Role = Literal["planner", "diagnosis", "critic"]


class Change(NamedTuple):
    """A quantity's mean over the first and the last quarter of training."""

    early: float
    late: float


class Stage(NamedTuple):
    """A milestone's rate on the selection episodes and in training, and how the latter moved."""

    rate: float
    training: Change
    dynamics: str


@dataclass(frozen=True, eq=False)
class Report:
    """A design's training as diagnosis reads it, averaged over seeds. All but `entry` is empty in ablation A2.

    `frontier` is the first milestone that it does not reach reliably, and `relay_from` one from which
    a relay could start. `terms` are weighted means a step. `agreement` is the correlation
    of its return with the outcome over training. `farmed` means a high return without progress.
    """

    entry: Entry
    outcome: Change | None = None
    episode_return: Change | None = None
    stages: dict[str, Stage] = field(default_factory=dict)
    frontier: str | None = None
    relay_from: str | None = None
    terms: dict[str, Change] = field(default_factory=dict)
    learner_metrics: dict[str, Change] = field(default_factory=dict)
    agreement: float | None = None
    farmed: bool = False


@dataclass(frozen=True)
class Suggestion:
    """An explanation for the design `subject`, and that design with the change that would test it.

    Only the part of `change` that lies on the explanation's axis is used. A relay's is `readiness`.
    """

    subject: str
    explanation: Explanation
    change: Proposal
    readiness: str = ""


@dataclass(frozen=True, eq=False)
class DiagnosisRequest:
    """Up to `count` suggestions on the `reports`, along the `axes`, for tests of `steps` a lane.

    The critic also sees what the `others` have suggested.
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
