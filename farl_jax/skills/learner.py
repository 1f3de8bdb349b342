"""The learner with which `practice` trains one adapter by PPO, while the backbone stays frozen."""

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
from farl_jax.skills.policy import Adapter, FrozenBackbone
from farl_jax.tasks.interface import Actions

# These settings of PPO configure its own networks and episodes. They have no effect on an adapter, so `evolve`
# refuses them.
UNUSED_PPO_SETTINGS = ("initial_sd", "episode_limit", "normalize_observations", "hidden", "activation", "network")


class Labels(NamedTuple):
    """What the learner needs for each step besides its `Experience`.

    Attributes:
        atomic: The atomic task that was being practised.
        solved: Whether the generated predicate held before the step. It is the termination head's target.
    """

    atomic: jax.Array
    solved: jax.Array


class AdapterPPO(PPO):
    """PPO for an adapter. The loss is PPO's policy and value loss, plus a termination loss and a rehearsal loss.

    Attributes:
        termination_coefficient: The weight of the termination head's binary cross-entropy.
        rehearsal: The weight of the loss on the pretraining's demonstrations, which is the actions' negative
            log-likelihood plus the termination loss. The paper has no such term.
        warmup: The share of a round's practice, at its start, in which only the value head learns.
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
        """Return the learner's first state. Its `actor` is the whole adapter, including the value head."""
        return ActorCriticState(adapter, None, self.optimiser.init(adapter), jnp.zeros(self.envs), init_statistics(()))

    def adapt(
        self,
        frozen: FrozenBackbone,
        state: ActorCriticState,
        actions: Actions,
        rollout: tuple[Experience, Labels],
        frames: Frames,
        key: jax.Array,
        progress: jax.Array,
    ) -> ActorCriticState:
        """Return the state after a PPO update on one rollout, whose arrays have shape [rollout, envs, ...].

        `frames` are the demonstrations to rehearse, and `progress` is the share of the round's practice that is done.
        """
        state, steps = self._scale_rewards(state, rollout[0])
        flat, labels = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (steps, rollout[1]))
        out, next_out = (frozen(state.actor, obs, labels.atomic) for obs in (flat.obs, flat.next_obs))
        value, next_value = (x.value.reshape(steps.reward.shape) for x in (out, next_out))
        advantage = advantages(steps, value, next_value, self.gamma, self.gae_lambda).ravel()
        log_prob = log_prob_and_entropy(out.action, state.actor, actions, flat.action)[0]
        samples = Samples(flat.obs, flat.action, log_prob, advantage, advantage + out.value, flat.valid)

        demo_rows = jax.random.randint(jax.random.fold_in(key, self.epochs), advantage.shape, 0, len(frames.obs))

        def loss(adapter: Adapter, data: tuple[Samples, Labels, jax.Array]) -> tuple[jax.Array, jax.Array]:
            (batch, labels, demo_rows), adapter = data, _freeze_all_but_value(progress < self.warmup, adapter)
            out = frozen(adapter, batch.obs, labels.atomic)
            log_prob, entropy = log_prob_and_entropy(out.action, adapter, actions, batch.action)
            ppo_loss, metrics = self._clipped_loss(batch, log_prob, entropy, out.value)
            # A minibatch rehearses half as many demonstration frames as it has samples.
            demos = jax.tree.map(lambda x: x[demo_rows[: -(-len(demo_rows) // 2)]], frames)
            demo_out, fixed_sd = (
                frozen(adapter, demos.obs, demos.atomic),
                {"log_sd": jax.lax.stop_gradient(adapter["log_sd"])},
            )
            cloning_loss = -log_prob_and_entropy(demo_out.action, fixed_sd, actions, demos.action)[0].mean()
            rehearsal_loss = cloning_loss + self._termination_loss(demo_out.done, demos.finished)
            return ppo_loss + self._termination_loss(out.done, labels.solved) + self.rehearsal * rehearsal_loss, metrics

        adapter, opt_state, _ = self._run_epochs(
            loss, (state.actor, state.opt_state), (samples, labels, demo_rows), key, progress
        )
        return state._replace(actor=adapter, opt_state=opt_state)

    def _termination_loss(self, done: jax.Array, label: jax.Array) -> jax.Array:
        return self.termination_coefficient * optax.sigmoid_binary_cross_entropy(done, label.astype(jnp.float32)).mean()


def _freeze_all_but_value(freeze: jax.Array, adapter: Adapter) -> Adapter:
    """Return the adapter with gradients stopped everywhere but in the value head, if `freeze` is true."""

    def gated(x: jax.Array) -> Any:
        return jnp.where(freeze, jax.lax.stop_gradient(x), x)

    return jax.tree.map(gated, adapter) | {"value": adapter["value"]}
