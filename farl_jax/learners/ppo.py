"""Proximal policy optimisation (Schulman et al., 2017), for discrete and continuous actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax

from farl_jax.errors import UserError
from farl_jax.learners.actor_critic import ActorCritic, ActorCriticState, Samples
from farl_jax.learners.experience import Experience, valid_mean
from farl_jax.learners.settings import Count, Positive, shape
from farl_jax.tasks.interface import Actions


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PPO(ActorCritic):
    """Makes `epochs` passes over each rollout."""

    name: ClassVar[str] = "ppo"
    optimiser: ClassVar[Any] = optax.scale_by_adam(eps=1e-5)
    statistics: ClassVar[tuple[str, ...]] = (
        "policy_loss",
        "value_loss",
        "entropy",
        "approx_kl",
        "clip_fraction",
        "gradient_norm",
    )

    clip_range: Positive = 0.2
    epochs: Count = 4
    batch_size: Count = shape(128)

    @property
    def reuse(self) -> float:
        """How often each environment step is learned from, which is what compute follows."""
        return self.epochs

    def check(self) -> None:
        if (self.envs * self.rollout) % self.batch_size:
            raise UserError(f"batch_size ({self.batch_size}) must divide envs * rollout ({self.envs * self.rollout})")

    def update(
        self, state: ActorCriticState, actions: Actions, steps: Experience, key: jax.Array, progress: jax.Array
    ) -> tuple[ActorCriticState, jax.Array]:
        """Learn from one rollout. Returns the last epoch's `statistics`."""
        state, samples = self._samples(state, actions, steps)
        (actor, critic), optimiser, statistics = self._passes(
            lambda params, batch: self._loss(params, actions, batch),
            ((state.actor, state.critic), state.optimiser),
            samples,
            key,
            progress,
        )
        return state._replace(actor=actor, critic=critic, optimiser=optimiser), statistics

    def _passes(
        self, loss: Callable[[Any, Any], Any], start: tuple[Any, Any], samples: Any, key: jax.Array, progress: jax.Array
    ) -> tuple[Any, Any, jax.Array]:
        """From parameters and their optimiser's state to the same after `epochs`, with the statistics."""

        def minibatch(carry: Any, rows: jax.Array) -> tuple[Any, jax.Array]:
            params, optimiser = carry
            batch = jax.tree.map(lambda x: x[rows], samples)
            gradient, statistics = jax.grad(loss, has_aux=True)(params, batch)
            carry, norm = self._descend(params, optimiser, gradient, progress)
            return carry, jnp.append(statistics, norm)

        def epoch(i: jax.Array, carry: Any) -> Any:
            order = jax.random.permutation(jax.random.fold_in(key, i), self.envs * self.rollout)
            trained, statistics = jax.lax.scan(minibatch, carry[0], order.reshape(-1, self.batch_size))
            return trained, statistics.mean(axis=0)

        trained, statistics = jax.lax.fori_loop(0, self.epochs, epoch, (start, jnp.zeros(len(self.statistics))))
        return *trained, statistics

    def _loss(self, params: Any, actions: Actions, batch: Samples) -> tuple[jax.Array, jax.Array]:
        actor, critic = params
        log_prob, entropy = self._log_prob_and_entropy(actor, actions, batch.obs, batch.action)
        return self._clipped_loss(batch, log_prob, entropy, self.value(critic, batch.obs))

    def _clipped_loss(
        self, batch: Samples, log_prob: jax.Array, entropy: jax.Array, values: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        log_ratio = jnp.where(batch.valid, log_prob - batch.log_prob, 0.0)
        ratio = jnp.exp(log_ratio)
        centred = batch.advantage - valid_mean(batch.advantage, batch.valid)
        advantage = centred / (jnp.sqrt(valid_mean(centred**2, batch.valid)) + 1e-8)
        clipped = jnp.clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        loss, parts = self._total_loss(values, batch, -jnp.minimum(ratio * advantage, clipped * advantage), entropy)
        return loss, jnp.append(parts, valid_mean(jnp.stack([ratio - 1 - log_ratio, ratio != clipped]), batch.valid))
