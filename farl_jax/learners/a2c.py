"""Synchronous advantage actor-critic (Mnih et al., 2016), for discrete and continuous actions."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.actor_critic import ActorCritic, ActorCriticState
from farl_jax.learners.experience import Experience
from farl_jax.learners.settings import Count, shape
from farl_jax.tasks.interface import Actions


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class A2C(ActorCritic):
    """Makes one RMSProp step on each short rollout."""

    name: ClassVar[str] = "a2c"
    optimiser: ClassVar[Any] = optax.scale_by_rms(decay=0.99, eps=1e-5, eps_in_sqrt=False)
    statistics: ClassVar[tuple[str, ...]] = ("policy_loss", "value_loss", "entropy", "gradient_norm")
    reuse: ClassVar[float] = 1

    rollout: Count = shape(8)

    def update(
        self, state: ActorCriticState, actions: Actions, steps: Experience, key: jax.Array, progress: jax.Array
    ) -> tuple[ActorCriticState, jax.Array]:
        state, batch = self._samples(state, actions, steps)

        def loss(params: Any) -> tuple[jax.Array, jax.Array]:
            log_prob, entropy = self._log_prob_and_entropy(params[0], actions, batch.obs, batch.action)
            return self._total_loss(self.value(params[1], batch.obs), batch, -batch.advantage * log_prob, entropy)

        params = (state.actor, state.critic)
        gradient, parts = jax.grad(loss, has_aux=True)(params)
        ((actor, critic), optimiser), norm = self._descend(params, state.optimiser, gradient, progress)
        return state._replace(actor=actor, critic=critic, optimiser=optimiser), jnp.append(parts, norm)
