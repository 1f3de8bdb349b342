"""Proximal policy optimisation (Schulman et al., 2017), for discrete and continuous actions."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import optax

from farl_jax.errors import UserError
from farl_jax.learners.actor_critic import ActorCritic, ActorCriticState, Samples
from farl_jax.learners.base import Profile
from farl_jax.learners.experience import Experience, masked_mean
from farl_jax.learners.settings import Count, Positive, static_field
from farl_jax.tasks.interface import Actions


class PPO(ActorCritic):
    """Proximal policy optimisation with a clipped objective, for discrete and continuous actions.

    `Learner` describes the other hyperparameters.

    Attributes:
        clip_range: How far the ratio of an action's new and old probabilities may move from 1 before it is clipped.
        epochs: The number of passes over each rollout.
        batch_size: The number of steps in a minibatch. It must divide `envs * rollout`.
        gae_lambda: The lambda of generalised advantage estimation.
        entropy_coefficient: The weight of the entropy bonus in the loss.
        value_coefficient: The weight of the critic's squared error in the loss.
        max_gradient_norm: The norm to which a longer gradient is scaled down.
        initial_sd: The initial standard deviation of continuous actions.
        normalize_rewards: Whether rewards are divided by the running standard deviation of the discounted return.
    """

    takes_critic_features: ClassVar[bool] = True
    optimiser: ClassVar[Any] = optax.scale_by_adam(eps=1e-5)
    metric_names: ClassVar[tuple[str, ...]] = (
        "policy_loss",
        "value_loss",
        "entropy",
        "approx_kl",
        "clip_fraction",
        "gradient_norm",
    )

    clip_range: Positive = 0.2
    epochs: Count = 4
    batch_size: Count = static_field(128)

    @property
    def sample_reuse(self) -> float:
        return self.epochs

    def with_profile(self, profile: Profile, steps: int) -> Self:
        minimum = {"entropy": 0.005, "coverage": 0.01}.get(profile, 0.0)
        return self.replace(entropy_coefficient=max(self.entropy_coefficient, minimum))

    def check(self) -> None:
        if (self.envs * self.rollout) % self.batch_size:
            raise UserError(f"batch_size ({self.batch_size}) must divide envs * rollout ({self.envs * self.rollout})")

    def update(
        self, state: ActorCriticState, actions: Actions, steps: Experience, key: jax.Array, progress: jax.Array
    ) -> tuple[ActorCriticState, jax.Array]:
        """Learn from one rollout, and return the next state and the mean metrics of the last epoch."""
        state, samples = self._prepare_samples(state, actions, steps)
        (actor, critic), opt_state, metrics = self._run_epochs(
            lambda params, batch: self._loss(params, actions, batch),
            ((state.actor, state.critic), state.opt_state),
            samples,
            key,
            progress,
        )
        return state._replace(actor=actor, critic=critic, opt_state=opt_state), metrics

    def _run_epochs(
        self, loss: Callable[[Any, Any], Any], start: tuple[Any, Any], samples: Any, key: jax.Array, progress: jax.Array
    ) -> tuple[Any, Any, jax.Array]:
        """Make `epochs` passes over the samples in shuffled minibatches, beginning from `start = (params, opt_state)`.

        The results are the new parameters, the new optimiser state and the mean metrics of the last epoch.
        """

        def minibatch(carry: Any, rows: jax.Array) -> tuple[Any, jax.Array]:
            params, opt_state = carry
            batch = jax.tree.map(lambda x: x[rows], samples)
            gradient, metrics = jax.grad(loss, has_aux=True)(params, batch)
            carry, norm = self._apply_gradients(params, opt_state, gradient, progress)
            return carry, jnp.append(metrics, norm)

        def epoch(i: jax.Array, carry: Any) -> Any:
            order = jax.random.permutation(jax.random.fold_in(key, i), self.envs * self.rollout)
            trained, metrics = jax.lax.scan(minibatch, carry[0], order.reshape(-1, self.batch_size))
            return trained, metrics.mean(axis=0)

        trained, metrics = jax.lax.fori_loop(0, self.epochs, epoch, (start, jnp.zeros(len(self.metric_names))))
        return *trained, metrics

    def _loss(self, params: Any, actions: Actions, batch: Samples) -> tuple[jax.Array, jax.Array]:
        actor, critic = params
        log_prob, entropy = self._log_prob_and_entropy(actor, actions, batch.obs, batch.action)
        return self._clipped_loss(batch, log_prob, entropy, self.value(critic, batch.obs))

    def _clipped_loss(
        self, batch: Samples, log_prob: jax.Array, entropy: jax.Array, values: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return PPO's loss on a minibatch, and all the metrics in `metric_names` except the gradient's norm."""
        log_ratio = jnp.where(batch.valid, log_prob - batch.log_prob, 0.0)
        ratio = jnp.exp(log_ratio)
        centred = batch.advantage - masked_mean(batch.advantage, batch.valid)
        advantage = centred / (jnp.sqrt(masked_mean(centred**2, batch.valid)) + 1e-8)
        clipped = jnp.clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        loss, parts = self._total_loss(values, batch, -jnp.minimum(ratio * advantage, clipped * advantage), entropy)
        return loss, jnp.append(parts, masked_mean(jnp.stack([ratio - 1 - log_ratio, ratio != clipped]), batch.valid))
