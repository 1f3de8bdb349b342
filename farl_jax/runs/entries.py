"""The records that a ledger holds."""

import statistics
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from farl_jax.population.design import Design, LaneResult
from farl_jax.tasks.rollouts import Rollouts


@dataclass(frozen=True, eq=False)
class Episodes:
    """Public trajectories, end to end, with one outcome and one flag a milestone for each episode.

    This is all that a proposer learns of behaviour: no native reward, and no timing of a milestone.
    """

    obs: np.ndarray
    action: np.ndarray
    next_obs: np.ndarray
    length: np.ndarray
    outcome: np.ndarray
    milestones: np.ndarray

    @classmethod
    def public(cls, rollouts: Rollouts) -> "Episodes":
        steps, valid = rollouts.steps, rollouts.valid
        arrays = (steps.obs[valid], steps.action[valid], steps.next_obs[valid])
        return cls(*arrays, rollouts.length, rollouts.outcome, rollouts.milestones)

    @classmethod
    def joined(cls, parts: list["Episodes"]) -> "Episodes":
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})


@dataclass(frozen=True)
class Origin:
    """How a design came to be: the operator, its parents' ids and the proposer's reason."""

    operator: str
    parents: tuple[str, ...] = ()
    rationale: str = ""


class Candidate(NamedTuple):
    design: Design
    origin: Origin


@dataclass(frozen=True)
class LaneEntry:
    """A trained lane. Its policy is row `row` of the checkpoint in the run's folder `policies`."""

    seed: int
    result: LaneResult
    policies: str
    row: int


@dataclass(frozen=True)
class Entry:
    """One design, trained for `steps` on each of its seeds and scored on the selection episodes."""

    wave: int
    design: Design
    origin: Origin
    steps: int
    lanes: list[LaneEntry]

    @property
    def status(self) -> str:
        return next((lane.result.status for lane in self.lanes if lane.result.status != "ok"), "ok")

    @property
    def scores(self) -> list[float | None]:
        return [lane.result.score.mean if lane.result.score else None for lane in self.lanes]

    @property
    def mean(self) -> float:
        """The mean outcome over seeds; only for an entry whose status is `ok`."""
        return statistics.fmean(score for score in self.scores if score is not None)

    @property
    def training_outcome(self) -> float:
        """The evaluator's mean over the learning curves: high for a design that gets there early."""
        points = [p.outcome for lane in self.lanes for p in lane.result.curve if p.outcome is not None]
        return statistics.fmean(points) if points else 0.0


def ranked(entries: list[Entry]) -> list[Entry]:
    """Sound entries, best first: the deepest, then by outcome.

    Equal outcomes, common where the task is solved, go to the cheaper learner and then to the quicker curve.
    """
    sound = [entry for entry in entries if entry.status == "ok"]
    return sorted(sound, key=lambda e: (-e.steps, -e.mean, e.design.learner.reuse, -e.training_outcome))


def leaders(entries: list[Entry]) -> list[Entry]:
    """Each design's deepest sound entry, best first."""
    best: dict[str, Entry] = {}
    for entry in ranked(entries):
        best.setdefault(entry.design.id, entry)
    return list(best.values())


@dataclass(frozen=True)
class Refusal:
    """A proposal that could not be used. `source` is empty if the reply held no program."""

    cause: str
    source: str = ""


@dataclass(frozen=True)
class Call:
    """One paid request. `usage` has the provider's token counts by kind."""

    model: str
    prompt: str
    reply: str
    stop_reason: str
    tokens: int
    usd: float
    usage: dict[str, Any] = field(default_factory=dict)
