"""The base class of the learners that use a replay buffer, and the loop over their updates."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self

import flax.struct
import jax
import jax.numpy as jnp
from annotated_types import Ge, Le

from farl_jax.learners.base import Learner, Profile, ReplaySettings, SearchRange
from farl_jax.learners.settings import Activation, Count, Fraction, Rate, StepCount, static_field

MAX_N_STEP = 8
MAX_RECENCY = 4
MANY_ENVIRONMENTS = 32  # From this many environments per lane, a proposer may ask for more updates than the default.


class OffPolicyLearner(Learner):
    """A learner that samples its batches from a replay buffer, which the engine keeps.

    Attributes:
        supports_long_warmup: Whether the `long_warmup` exploration profile lengthens the learner's warm-up.
        tau: The share by which a target network moves towards its online network in an update.
        n_step: The number of steps whose rewards a sampled transition sums.
        warmup: The number of initial steps, over all of a lane's environments, that take random actions. Nothing is
            learned during them.
        layer_norm: Whether the default MLP of a critic normalises its hidden layers.
        updates: The number of batches to learn from after each rollout. `update` may be given more, and must then use
            only the first ones, as `run_updates` does.
        batch_size: The number of transitions in a batch.
        replay_size: The most transitions that the buffer holds.
        recency: How strongly batches favour recent transitions. At 0 they are drawn uniformly. Half of them come from
            the newest quarter of the buffer at 1, and from the newest eighth at 2.
        normalize_rewards: Whether the engine divides sampled rewards by the root mean square of all rewards so far,
            which lets the same hyperparameters suit rewards of any scale.
    """

    search_space: ClassVar[Mapping[str, SearchRange]] = {
        **Learner.search_space,
        "learning_rate": SearchRange(1e-4, 1e-3, log=True),
        "tau": SearchRange(0.005, 0.02, log=True),
    }
    supports_long_warmup: ClassVar[bool] = True

    learning_rate: Rate = 2e-3
    learning_rate_decay: Fraction = 0.8
    activation: Activation = static_field("relu")
    rollout: Count = static_field(4)
    tau: Rate = 0.04
    n_step: Annotated[int, Ge(1), Le(MAX_N_STEP)] = 3
    warmup: StepCount = 500
    layer_norm: bool = static_field(True)
    updates: Count = 8
    batch_size: Count = static_field(128)
    replay_size: Annotated[int, Ge(1), Le(10**8)] = static_field(1_000_000)
    # This static field is keyword-only, so that it takes no position among the arguments of a subclass.
    recency: Annotated[float, Ge(0), Le(MAX_RECENCY)] = flax.struct.field(pytree_node=False, default=0.0, kw_only=True)
    normalize_rewards: bool = True

    @property
    def replay(self) -> ReplaySettings:
        return ReplaySettings(
            self.replay_size,
            self.updates,
            self.batch_size,
            self.n_step,
            self.warmup,
            self.normalize_rewards,
            self.recency,
        )

    @property
    def sample_reuse(self) -> float:
        return self.updates * self.batch_size / (self.envs * self.rollout)

    def hyperparameters(self) -> dict[str, Any]:
        """Return the hyperparameters to store, which leave out `normalize_rewards` and `recency` at their defaults.

        A design's id is a hash of them, and the ids in runs of format 1 were computed without those two.
        """
        values = super().hyperparameters()
        if self.normalize_rewards:
            del values["normalize_rewards"]
        if not self.recency:
            del values["recency"]
        return values

    def with_profile(self, profile: Profile, steps: int) -> Self:
        warmup = self.warmup
        if profile == "coverage":
            warmup = max(1000, steps // 4)
        if profile == "long_warmup" and self.supports_long_warmup:
            warmup = max(5000, steps // 5)
        # As in the FARL paper, a warm-up that would last the whole training is cut to a quarter of it.
        return self.replace(warmup=warmup if warmup < steps else steps // 4)


def max_updates(learner: Learner) -> int | None:
    """Return the most updates per iteration that a proposer may ask for, or None if the learner has no replay buffer.

    The limit is normally the learner's own `updates`, which the budget sets. Extra updates are cheap only with many
    environments, as on an accelerator. There, up to one update per two environment steps is allowed.
    """
    affordable = learner.envs * learner.rollout // 2 if learner.envs >= MANY_ENVIRONMENTS else 0
    return max(learner.replay.updates, affordable) if learner.replay else None


def run_updates(
    step: Callable[[Any, Any], Any], state: Any, inputs: Any, count: Any, metric_count: int
) -> tuple[Any, jax.Array]:
    """Apply an update function to the first `count` batches in turn, and average its metrics.

    Args:
        step: A function `(state, batch) -> (state, metrics)`, whose metrics have shape [metric_count].
        state: The learner's state before the first update.
        inputs: A pytree of batches, such as a `ReplayBatch`, whose leading axis has at least `count` entries.
        count: The number of updates. It may be traced, so lanes that differ in it share one compiled step.
        metric_count: The number of metrics that `step` returns.

    Returns:
        The state after the last update, and the mean metrics of shape [metric_count].
    """

    def update_once(i: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        state, metrics = step(carry[0], jax.tree.map(lambda x: x[i], inputs))
        return state, carry[1] + metrics / count

    return jax.lax.fori_loop(0, count, update_once, (state, jnp.zeros(metric_count)))
