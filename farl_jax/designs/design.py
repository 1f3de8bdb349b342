"""Designs, lanes, and what training a lane gives."""

import dataclasses
import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from annotated_types import Ge, Len, Predicate

from farl_jax.learners import Learner, Profile, make_learner, stored_name
from farl_jax.learners.settings import NonNegative, Positive
from farl_jax.programs.contract import is_summed
from farl_jax.programs.source import program_id
from farl_jax.records import validated

MAX_COORDINATES = 16
RAW_OBSERVATION = '"""The raw observation, unchanged."""\n\n\ndef observe(obs):\n    return obs.vector\n'
NATIVE_REWARD = '"""The task\'s own reward."""\n\n\ndef reward(step):\n    return {"native": step.native_reward}\n'


@dataclass(frozen=True)
class Novelty:
    """A training-only bonus of at most `weight` a step, for rare values of raw `coordinates` in units of `scales`."""

    weight: NonNegative
    coordinates: Annotated[tuple[Annotated[int, Ge(0)], ...], Len(1, MAX_COORDINATES)]
    scales: Annotated[tuple[Positive, ...], Len(1, MAX_COORDINATES)]

    def __post_init__(self) -> None:
        if len(self.coordinates) != len(self.scales):
            raise ValueError("novelty needs one scale for each coordinate")


@dataclass(frozen=True)
class Exploration:
    profile: Profile = "native"
    novelty: Novelty | None = None


@dataclass(frozen=True)
class Relay:
    """The frozen policy `source`, with its own `observation` and `learner`, acts until it is past `milestone`.

    The milestone's timing is not public, so the handoff goes by `readiness`: a reward program with one
    term, which is positive where the learner may take over.
    """

    milestone: str
    readiness: str
    source: Annotated[str, Predicate(str.isalnum)]  # names a folder
    observation: str
    learner: Learner


@dataclass(frozen=True)
class Design:
    """Two programs' sources, a learner with its hyperparameters, term multipliers, and aids to exploration."""

    observation: str
    reward: str
    learner: Learner
    weights: dict[str, float] = field(default_factory=dict)
    exploration: Exploration = Exploration()
    relay: Relay | None = None

    @functools.cached_property
    def id(self) -> str:
        return program_id(json.dumps(self.to_json(), sort_keys=True))[:8]

    @property
    def sources(self) -> set[str]:
        """The sources of all its programs, a relay's included."""
        relayed = (self.relay.observation, self.relay.readiness) if self.relay else ()
        return {self.observation, self.reward, *relayed}

    def multipliers(self, terms: Iterable[str]) -> list[float]:
        """What each term counts for in the reward: its weight, or 0 if it is only logged."""
        return [self.weights.get(name, 1.0) * is_summed(name) for name in terms]

    def with_settings(self, changes: dict[str, Any]) -> "Design":
        return dataclasses.replace(self, learner=dataclasses.replace(self.learner, **changes))

    def to_json(self) -> dict[str, Any]:
        programs = {"observation": self.observation, "reward": self.reward}
        return {**programs, **_learner_json(self.learner), "weights": self.weights, **self.aids()}

    def aids(self) -> dict[str, Any]:
        """Exploration and relay as JSON, where the design has them."""
        aids: dict[str, Any] = {}
        if self.exploration != Exploration():
            aids["exploration"] = dataclasses.asdict(self.exploration)
        if self.relay:
            aids["relay"] = vars(self.relay) | _learner_json(self.relay.learner)
        return aids

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Design":
        aids: dict[str, Any] = {}
        if "exploration" in data:
            aids["exploration"] = validated(Exploration, data["exploration"], "exploration.")
        if "relay" in data:
            relay = {name: value for name, value in data["relay"].items() if name != "hyperparameters"}
            aids["relay"] = validated(Relay, relay | {"learner": _learner_from(data["relay"])}, "relay.")
        return cls(data["observation"], data["reward"], _learner_from(data), dict(data["weights"]), **aids)


def _learner_json(learner: Learner) -> dict[str, Any]:
    return {"learner": stored_name(learner), "hyperparameters": learner.hyperparameters()}


def _learner_from(data: dict[str, Any]) -> Learner:
    return make_learner(data["learner"], data["hyperparameters"], "hyperparameters.")


class Lane(NamedTuple):
    design: Design
    seed: int
