"""What the on-policy learners share: a stochastic actor, a state-value critic and the samples of a rollout."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.distributions import likeliest, log_prob_and_entropy, sampled
from farl_jax.learners.experience import Experience, advantages, valid_mean
from farl_jax.learners.moments import Moments, absorb, init_moments
from farl_jax.learners.networks import init_mlp, mlp
from farl_jax.learners.settings import (
    Activation,
    Count,
    Fraction,
    Hidden,
    NonNegative,
    Positive,
    Rate,
    StepCount,
    descend,
    shape,
)
from farl_jax.tasks.interface import Actions, Discrete


class ActorCriticState(NamedTuple):
    actor: Any
    critic: Any
    optimiser: Any
    running_return: jax.Array
    return_moments: Moments


class Samples(NamedTuple):
    obs: jax.Array
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array


@dataclass(frozen=True)
class ActorCritic:
    """An iteration collects `rollout` steps in each of `envs`, and learns from those alone."""

    optimiser: ClassVar[Any]

    learning_rate: Rate = 1e-3
    learning_rate_decay: Fraction = 0.9
    gamma: Fraction = 0.98
    gae_lambda: Fraction = 0.95
    entropy_coefficient: NonNegative = 0.003
    value_coefficient: NonNegative = 0.5
    max_gradient_norm: Positive = 0.5
    initial_sd: Positive = 0.5
    episode_limit: StepCount = 0
    normalize_observations: bool = True
    normalize_rewards: bool = True
    hidden: Hidden = shape((64, 64))
    activation: Activation = shape("tanh")
    envs: Count = shape(8)
    rollout: Count = shape(64)

    def check(self) -> None:
        """Refuse settings that are valid one by one, but not together."""

    def init(self, key: jax.Array, actions: Actions, padded: int, width: jax.Array) -> ActorCriticState:
        actor_key, critic_key = jax.random.split(key)
        actor: dict[str, Any] = {"layers": init_mlp(actor_key, (padded, *self.hidden, actions.size), width, 0.01)}
        if not isinstance(actions, Discrete):
            actor["log_sd"] = jnp.zeros(actions.size) + jnp.log(self.initial_sd)
        critic = init_mlp(critic_key, (padded, *self.hidden, 1), width, 1.0)
        optimiser = self.optimiser.init((actor, critic))
        return ActorCriticState(actor, critic, optimiser, jnp.zeros(self.envs), init_moments(()))

    def mode(self, actor: Any, actions: Actions, obs: jax.Array) -> jax.Array:
        return likeliest(mlp(actor["layers"], obs, self.activation), actions)

    def act(self, actor: Any, actions: Actions, obs: jax.Array, key: jax.Array) -> jax.Array:
        return sampled(mlp(actor["layers"], obs, self.activation), actor, actions, key)

    def value(self, critic: Any, obs: jax.Array) -> jax.Array:
        return mlp(critic, obs, self.activation)[:, 0]

    def _samples(
        self, state: ActorCriticState, actions: Actions, steps: Experience
    ) -> tuple[ActorCriticState, Samples]:
        state, steps = self._scale_rewards(state, steps)
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), steps)
        value = self.value(state.critic, flat.obs).reshape(steps.reward.shape)
        next_value = self.value(state.critic, flat.next_obs).reshape(steps.reward.shape)
        advantage = advantages(steps, value, next_value, self.gamma, self.gae_lambda)
        log_prob, _ = self._log_prob_and_entropy(state.actor, actions, flat.obs, flat.action)
        target = (advantage + value).ravel()
        return state, Samples(flat.obs, flat.action, log_prob, advantage.ravel(), target, flat.valid)

    def _scale_rewards(self, state: ActorCriticState, steps: Experience) -> tuple[ActorCriticState, Experience]:
        """Divide by the running SD of the discounted return, so that one setting suits any reward's scale."""

        def forward(running: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            running = self.gamma * running + step[0]
            return jnp.where(step[1], 0.0, running), running

        running, returns = jax.lax.scan(forward, state.running_return, (steps.reward * steps.valid, steps.ended))
        moments = absorb(state.return_moments, returns.ravel(), steps.valid.ravel())
        scaled = jnp.clip(steps.reward / jnp.sqrt(moments.variance + 1e-8), -10, 10)
        steps = steps._replace(reward=jnp.where(self.normalize_rewards, scaled, steps.reward))
        return state._replace(running_return=running, return_moments=moments), steps

    def _log_prob_and_entropy(
        self, actor: Any, actions: Actions, obs: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return log_prob_and_entropy(mlp(actor["layers"], obs, self.activation), actor, actions, action)

    def _total_loss(
        self, values: jax.Array, batch: Samples, policy_losses: jax.Array, entropies: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The loss, and its policy, value and entropy parts."""
        errors = (values - batch.target) ** 2
        policy, value, entropy = parts = valid_mean(jnp.stack([policy_losses, errors, entropies]), batch.valid)
        return policy + self.value_coefficient * value - self.entropy_coefficient * entropy, parts

    def _descend(self, params: Any, optimiser: Any, gradient: Any, progress: jax.Array) -> tuple[Any, jax.Array]:
        """The parameters and optimiser after one clipped step, and the gradient's norm."""
        norm, rate = optax.tree.norm(gradient), self.learning_rate * (1 - self.learning_rate_decay * progress)
        gradient = optax.tree.scale(jnp.minimum(1, self.max_gradient_norm / (norm + 1e-6)), gradient)
        return descend(self.optimiser, params, optimiser, gradient, rate), norm
