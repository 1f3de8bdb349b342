"""Synchronous advantage actor-critic (Mnih et al., 2016), for discrete and continuous actions."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.actor_critic import ActorCritic, ActorCriticState
from farl_jax.learners.experience import Experience
from farl_jax.learners.settings import Count, static_field
from farl_jax.tasks.interface import Actions


class A2C(ActorCritic):
    """Advantage actor-critic, which takes one RMSProp step per short rollout, for discrete and continuous actions.

    `Learner` describes the other hyperparameters.

    Attributes:
        rollout: The number of steps in each environment between two updates.
        gae_lambda: The lambda of generalised advantage estimation.
        entropy_coefficient: The weight of the entropy bonus in the loss.
        value_coefficient: The weight of the critic's squared error in the loss.
        max_gradient_norm: The norm to which a longer gradient is scaled down.
        initial_sd: The initial standard deviation of continuous actions.
        normalize_rewards: Whether rewards are divided by the running standard deviation of the discounted return.
    """

    takes_critic_features: ClassVar[bool] = True
    optimiser: ClassVar[Any] = optax.scale_by_rms(decay=0.99, eps=1e-5, eps_in_sqrt=False)
    metric_names: ClassVar[tuple[str, ...]] = ("policy_loss", "value_loss", "entropy", "gradient_norm")

    rollout: Count = static_field(8)

    def update(
        self, state: ActorCriticState, actions: Actions, steps: Experience, key: jax.Array, progress: jax.Array
    ) -> tuple[ActorCriticState, jax.Array]:
        """Take one gradient step on the whole rollout, and return the next state and the metrics."""
        state, batch = self._prepare_samples(state, actions, steps)

        def loss(params: Any) -> tuple[jax.Array, jax.Array]:
            log_prob, entropy = self._log_prob_and_entropy(params[0], actions, batch.obs, batch.action)
            return self._total_loss(self.value(params[1], batch.obs), batch, -batch.advantage * log_prob, entropy)

        params = (state.actor, state.critic)
        gradient, loss_parts = jax.grad(loss, has_aux=True)(params)
        ((actor, critic), opt_state), norm = self._apply_gradients(params, state.opt_state, gradient, progress)
        return state._replace(actor=actor, critic=critic, opt_state=opt_state), jnp.append(loss_parts, norm)
