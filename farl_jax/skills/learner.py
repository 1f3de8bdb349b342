"""PPO on one adapter, with the backbone frozen: PPO's loss, the value's, and 0.05 of the termination head's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.actor_critic import ActorCriticState, Samples
from farl_jax.learners.distributions import log_prob_and_entropy
from farl_jax.learners.experience import Experience, advantages
from farl_jax.learners.normalization import init_statistics
from farl_jax.learners.ppo import PPO
from farl_jax.learners.settings import Count, Fraction, NonNegative, static_field
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.policy import Adapter, Frozen
from farl_jax.tasks.interface import Actions

# PPO's settings for networks and episodes of its own, which an adapter has no use for.
UNUSED = ("initial_sd", "episode_limit", "normalize_observations", "hidden", "activation", "network")


class Labels(NamedTuple):
    """For each step, its atomic task, and whether the generated predicate held before it."""

    atomic: jax.Array
    solved: jax.Array


class AdapterPPO(PPO):
    """Only the value head learns for the first `warmup` of a round.

    `rehearsal` weighs the same adapter's losses on demonstrations from pretraining. The paper has none.
    """

    gamma: Fraction = 0.95
    gae_lambda: Fraction = 0.9
    entropy_coefficient: NonNegative = 0.01
    termination_coefficient: NonNegative = 0.05
    rehearsal: NonNegative = 0.5
    warmup: Fraction = 0.05
    epochs: Count = 3
    envs: Count = static_field(32)
    rollout: Count = static_field(32)
    batch_size: Count = static_field(256)

    def start(self, adapter: Adapter) -> ActorCriticState:
        """The adapter, value head and all, is the state's `actor`."""
        return ActorCriticState(adapter, None, self.optimiser.init(adapter), jnp.zeros(self.envs), init_statistics(()))

    def adapt(
        self,
        frozen: Frozen,
        state: ActorCriticState,
        actions: Actions,
        rollout: tuple[Experience, Labels],
        frames: Frames,
        key: jax.Array,
        progress: jax.Array,
    ) -> ActorCriticState:
        state, steps = self._scale_rewards(state, rollout[0])
        flat, labels = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (steps, rollout[1]))
        out, following = (frozen(state.actor, obs, labels.atomic) for obs in (flat.obs, flat.next_obs))
        value, next_value = (x.value.reshape(steps.reward.shape) for x in (out, following))
        advantage = advantages(steps, value, next_value, self.gamma, self.gae_lambda).ravel()
        log_prob = log_prob_and_entropy(out.action, state.actor, actions, flat.action)[0]
        samples = Samples(flat.obs, flat.action, log_prob, advantage, advantage + out.value, flat.valid)

        rows = jax.random.randint(jax.random.fold_in(key, self.epochs), advantage.shape, 0, len(frames.obs))

        def loss(adapter: Adapter, data: tuple[Samples, Labels, jax.Array]) -> tuple[jax.Array, jax.Array]:
            (batch, labels, rows), adapter = data, _only_value(progress < self.warmup, adapter)
            out = frozen(adapter, batch.obs, labels.atomic)
            log_prob, entropy = log_prob_and_entropy(out.action, adapter, actions, batch.action)
            total, metrics = self._clipped_loss(batch, log_prob, entropy, out.value)
            shown = jax.tree.map(lambda x: x[rows[: -(-len(rows) // 2)]], frames)
            again, spread = (
                frozen(adapter, shown.obs, shown.atomic),
                {"log_sd": jax.lax.stop_gradient(adapter["log_sd"])},
            )
            cloning = -log_prob_and_entropy(again.action, spread, actions, shown.action)[0].mean()
            rehearsed = cloning + self._stopping(again.done, shown.finished)
            return total + self._stopping(out.done, labels.solved) + self.rehearsal * rehearsed, metrics

        adapter, opt_state, _ = self._passes(
            loss, (state.actor, state.opt_state), (samples, labels, rows), key, progress
        )
        return state._replace(actor=adapter, opt_state=opt_state)

    def _stopping(self, done: jax.Array, label: jax.Array) -> jax.Array:
        return self.termination_coefficient * optax.sigmoid_binary_cross_entropy(done, label.astype(jnp.float32)).mean()


def _only_value(on: jax.Array, adapter: Adapter) -> Adapter:
    def gated(x: jax.Array) -> Any:
        return jnp.where(on, jax.lax.stop_gradient(x), x)

    return jax.tree.map(gated, adapter) | {"value": adapter["value"]}
