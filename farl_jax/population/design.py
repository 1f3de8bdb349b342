"""Designs, lanes, and what training a lane gives."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from farl_jax.learners import Learner, make_learner
from farl_jax.programs.source import program_id

RAW_OBSERVATION = '"""The raw observation, unchanged."""\n\n\ndef observe(obs):\n    return obs.vector\n'
NATIVE_REWARD = '"""The task\'s own reward."""\n\n\ndef reward(step):\n    return {"native": step.native_reward}\n'


@dataclass(frozen=True)
class Design:
    """Two programs' sources, a learner with its hyperparameters, and multipliers for the reward's terms."""

    observation: str
    reward: str
    learner: Learner
    weights: dict[str, float] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return program_id(json.dumps(self.to_json(), sort_keys=True))[:8]

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": self.observation,
            "reward": self.reward,
            "learner": self.learner.name,
            "hyperparameters": dataclasses.asdict(self.learner),
            "weights": self.weights,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Design":
        learner = make_learner(data["learner"], data["hyperparameters"])
        return cls(data["observation"], data["reward"], learner, data["weights"])


class Lane(NamedTuple):
    design: Design
    seed: int


@dataclass(frozen=True)
class Checkpoint:
    """Training since the previous checkpoint, up to `steps`.

    `outcome`, `episode_return`, `length` and `milestones` are means over the `episodes` that ended, and
    None or empty if none did. `terms` are unweighted means a step. `optimiser` is empty before the first update.
    """

    steps: int
    episodes: int
    outcome: float | None
    episode_return: float | None
    length: float | None
    milestones: dict[str, float]
    terms: dict[str, float]
    optimiser: dict[str, float]


@dataclass(frozen=True)
class Score:
    """The evaluator's verdict on a deterministic policy: each episode's outcome and milestone flags."""

    outcomes: list[float]
    milestones: dict[str, list[bool]]
    steps: int

    @property
    def mean(self) -> float:
        return sum(self.outcomes) / len(self.outcomes)


@dataclass(frozen=True)
class LaneResult:
    """`status` is `ok` or names the fault; a lane with a fault has no `score`."""

    status: str
    trained_steps: int
    curve: list[Checkpoint]
    score: Score | None
