"""The records that say what to train: a design with its exploration settings and relay, and a lane.

Methods build them, the population engine trains them, and the ledger stores designs as JSON.
"""

import dataclasses
import functools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from annotated_types import Ge, Len, Predicate

from farl_jax.learners import Learner, Profile, make_learner, stored_name
from farl_jax.learners.settings import NonNegative, Positive
from farl_jax.programs.contract import is_summed
from farl_jax.programs.source import program_id
from farl_jax.records import validated

MAX_COORDINATES = 16  # The most observation coordinates that a novelty bonus may use.
# The sources of two fixed programs, which pass on the task's own observation and its own reward.
RAW_OBSERVATION = '"""The raw observation, unchanged."""\n\n\ndef observe(obs):\n    return obs.vector\n'
NATIVE_REWARD = '"""The task\'s own reward."""\n\n\ndef reward(step):\n    return {"native": step.native_reward}\n'


@dataclass(frozen=True)
class Novelty:
    """A count-based bonus for rarely visited observations, which is added to the reward during training only.

    Attributes:
        weight: The largest bonus per step.
        coordinates: The indices of the raw observation's values in which novelty is measured.
        scales: The unit of each coordinate. Its value is divided by this before visits are counted.
    """

    weight: NonNegative
    coordinates: Annotated[tuple[Annotated[int, Ge(0)], ...], Len(1, MAX_COORDINATES)]
    scales: Annotated[tuple[Positive, ...], Len(1, MAX_COORDINATES)]

    def __post_init__(self) -> None:
        if len(self.coordinates) != len(self.scales):
            raise ValueError("novelty needs one scale for each coordinate")


@dataclass(frozen=True)
class Exploration:
    """A design's exploration profile, with the settings of its novelty bonus if it has one."""

    profile: Profile = "native"
    novelty: Novelty | None = None


@dataclass(frozen=True)
class Relay:
    """A policy relay: a frozen source policy starts some training episodes, and hands over once past a milestone.

    Programs may not see the step at which a milestone is reached, so `readiness` decides when to hand over.

    Attributes:
        milestone: The name of the milestone that the source policy should get past.
        readiness: The text of a reward program with one term, which is positive where the learner may take over.
        source: The id under which the source policy is stored.
        observation: The text of the source policy's observation program.
        learner: The learner that trained the source policy, which is needed to compute its actions.
    """

    milestone: str
    readiness: str
    source: Annotated[str, Predicate(str.isalnum)]  # It is used as a folder name, so it must be alphanumeric.
    observation: str
    learner: Learner


@dataclass(frozen=True)
class Design:
    """Everything that is chosen about how a policy is trained on a task, apart from the seed and the training length.

    Attributes:
        observation: The source of the observation program.
        reward: The source of the reward program.
        learner: The learner with its hyperparameters.
        weights: The multipliers of the reward's terms, by name. A term that is not listed has the weight 1.
        exploration: The exploration profile and novelty bonus.
        relay: The policy relay that assists training, or None.
    """

    observation: str
    reward: str
    learner: Learner
    weights: dict[str, float] = field(default_factory=dict)
    exploration: Exploration = Exploration()
    relay: Relay | None = None

    @functools.cached_property
    def id(self) -> str:
        """A short hash of the design's JSON, which identifies the design."""
        return program_id(json.dumps(self.to_json(), sort_keys=True))[:8]

    @property
    def sources(self) -> set[str]:
        """The source texts of all the design's programs, including those of its relay."""
        relay_sources = (self.relay.observation, self.relay.readiness) if self.relay else ()
        return {self.observation, self.reward, *relay_sources}

    @property
    def has_curriculum(self) -> bool:
        """Whether the reward may read `step.progress`, so that a short training is not the start of a longer one."""
        return bool(re.search(r"(?<!obs)\.progress\b", self.reward))

    @property
    def shortens_episodes(self) -> bool:
        """Whether a limit on their length, or the reward's `end_episode`, may cut training episodes short."""
        return bool(self.learner.episode_limit or re.search(r"\bend_episode\b", self.reward))

    @property
    def trains_on_whole_episodes(self) -> bool:
        """Whether training episodes compare with evaluation's, because nothing shortens them and no relay assists."""
        return not (self.shortens_episodes or self.relay)

    def multipliers(self, terms: Iterable[str]) -> list[float]:
        """Return each term's multiplier in the reward: its weight, or 0 if the term is only logged."""
        return [self.weights.get(name, 1.0) * is_summed(name) for name in terms]

    def with_hyperparameters(self, changes: dict[str, Any]) -> "Design":
        """Return a copy with these hyperparameters of the learner changed. The new values are not validated."""
        return dataclasses.replace(self, learner=dataclasses.replace(self.learner, **changes))

    def to_json(self) -> dict[str, Any]:
        programs = {"observation": self.observation, "reward": self.reward}
        return {**programs, **_learner_json(self.learner), "weights": self.weights, **self.exploration_and_relay()}

    def exploration_and_relay(self) -> dict[str, Any]:
        """Return the exploration settings and the relay as JSON, leaving out whichever has its default value."""
        aids: dict[str, Any] = {}
        if self.exploration != Exploration():
            aids["exploration"] = dataclasses.asdict(self.exploration)
        if self.relay:
            aids["relay"] = vars(self.relay) | _learner_json(self.relay.learner)
        return aids

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Design":
        """Rebuild a design from the result of `to_json`, validating its learner, exploration settings and relay."""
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
    """One design on one seed, which trains one policy."""

    design: Design
    seed: int
