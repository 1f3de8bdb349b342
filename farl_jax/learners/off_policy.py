"""The settings that the learners with a replay memory share."""

from dataclasses import dataclass
from typing import Annotated

import jax
from annotated_types import Ge, Le

from farl_jax.learners.settings import Activation, Count, Fraction, Hidden, Rate, StepCount, shape

MAX_N_STEP = 8


@dataclass(frozen=True)
class OffPolicy:
    """An iteration collects `rollout` steps in each of `envs`, then makes `updates` critic updates.

    The first `warmup` steps take random actions, and nothing is learned during them.
    """

    learning_rate: Rate = 2e-3
    learning_rate_decay: Fraction = 0.8
    gamma: Fraction = 0.98
    tau: Rate = 0.04
    n_step: Annotated[int, Ge(1), Le(MAX_N_STEP)] = 3
    warmup: StepCount = 500
    episode_limit: StepCount = 0
    normalize_observations: bool = True
    hidden: Hidden = shape((64, 64))
    activation: Activation = shape("relu")
    layer_norm: bool = shape(True)
    envs: Count = shape(8)
    rollout: Count = shape(4)
    updates: Count = shape(8)
    batch_size: Count = shape(128)
    replay_size: Annotated[int, Ge(1), Le(10**8)] = shape(1_000_000)

    @property
    def reuse(self) -> float:
        """How often each environment step is learned from, which is what compute follows."""
        return self.updates * self.batch_size / (self.envs * self.rollout)

    def check(self) -> None:
        """Refuse settings that are valid one by one, but not together."""

    def _rate(self, progress: jax.Array) -> jax.Array:
        return self.learning_rate * (1 - self.learning_rate_decay * progress)
