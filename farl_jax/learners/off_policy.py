"""The settings that the learners with a replay memory share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from annotated_types import Ge, Le

from farl_jax.learners.settings import Activation, Count, Fraction, Hidden, Rate, StepCount, shape

MAX_N_STEP = 8
MANY_ENVIRONMENTS = 32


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
    updates: Count = 8
    batch_size: Count = shape(128)
    replay_size: Annotated[int, Ge(1), Le(10**8)] = shape(1_000_000)

    @property
    def reuse(self) -> float:
        """How often each environment step is learned from, which is what compute follows."""
        return self.updates * self.batch_size / (self.envs * self.rollout)

    @property
    def most_updates(self) -> int:
        """What a proposer may ask for. Only with many environments, as on an accelerator, do more take little time."""
        return max(self.updates, self.envs * self.rollout // 2 if self.envs >= MANY_ENVIRONMENTS else 0)

    def check(self) -> None:
        """Refuse settings that are valid one by one, but not together."""

    def _rate(self, progress: jax.Array) -> jax.Array:
        return self.learning_rate * (1 - self.learning_rate_decay * progress)


def repeated(step: Callable[[Any, Any], Any], state: Any, inputs: Any, count: Any, size: int) -> tuple[Any, jax.Array]:
    """`step` on the first `count` of `inputs`, and the mean of its `size` statistics. The count is data."""

    def once(i: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        state, statistics = step(carry[0], jax.tree.map(lambda x: x[i], inputs))
        return state, carry[1] + statistics / count

    return jax.lax.fori_loop(0, count, once, (state, jnp.zeros(size)))
