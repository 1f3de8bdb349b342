"""Proximal policy optimisation (Schulman et al., 2017), for discrete and continuous actions."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from farl_jax.errors import UserError
from farl_jax.learners.experience import Experience, advantages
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

ADAM = optax.scale_by_adam(eps=1e-5)


class PPOState(NamedTuple):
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PPO:
    """An iteration collects `rollout` steps in each of `envs`, then makes `epochs` passes over them."""

    name: ClassVar[str] = "ppo"
    statistics: ClassVar[tuple[str, ...]] = (
        "policy_loss",
        "value_loss",
        "entropy",
        "approx_kl",
        "clip_fraction",
        "gradient_norm",
    )

    learning_rate: Rate = 1e-3
    learning_rate_decay: Fraction = 0.9
    gamma: Fraction = 0.98
    gae_lambda: Fraction = 0.95
    clip_range: Positive = 0.2
    entropy_coefficient: NonNegative = 0.003
    value_coefficient: NonNegative = 0.5
    max_gradient_norm: Positive = 0.5
    initial_sd: Positive = 0.5
    epochs: Count = 4
    episode_limit: StepCount = 0
    normalize_observations: bool = True
    normalize_rewards: bool = True
    hidden: Hidden = shape((64, 64))
    activation: Activation = shape("tanh")
    envs: Count = shape(8)
    rollout: Count = shape(64)
    batch_size: Count = shape(128)

    @property
    def reuse(self) -> float:
        """How often each environment step is learned from, which is what compute follows."""
        return self.epochs

    def check(self) -> None:
        if (self.envs * self.rollout) % self.batch_size:
            raise UserError(f"batch_size ({self.batch_size}) must divide envs * rollout ({self.envs * self.rollout})")

    def init(self, key: jax.Array, actions: Actions, padded: int, width: jax.Array) -> PPOState:
        actor_key, critic_key = jax.random.split(key)
        actor: dict[str, Any] = {"layers": init_mlp(actor_key, (padded, *self.hidden, actions.size), width, 0.01)}
        if not isinstance(actions, Discrete):
            actor["log_sd"] = jnp.zeros(actions.size) + jnp.log(self.initial_sd)
        critic = init_mlp(critic_key, (padded, *self.hidden, 1), width, 1.0)
        return PPOState(actor, critic, ADAM.init((actor, critic)), jnp.zeros(self.envs), init_moments(()))

    def mode(self, actor: Any, actions: Actions, obs: jax.Array) -> jax.Array:
        out = mlp(actor["layers"], obs, self.activation)
        return out.argmax(axis=-1) if isinstance(actions, Discrete) else out

    def act(self, actor: Any, actions: Actions, obs: jax.Array, key: jax.Array) -> jax.Array:
        out = mlp(actor["layers"], obs, self.activation)
        if isinstance(actions, Discrete):
            return jax.random.categorical(key, out)
        return out + jnp.exp(actor["log_sd"])[None] * jax.random.normal(key, out.shape)

    def value(self, critic: Any, obs: jax.Array) -> jax.Array:
        return mlp(critic, obs, self.activation)[:, 0]

    def update(
        self, state: PPOState, actions: Actions, steps: Experience, key: jax.Array, progress: jax.Array
    ) -> tuple[PPOState, jax.Array]:
        """Learn from one rollout. Returns the last epoch's `statistics`."""
        state, steps = self._scale_rewards(state, steps)
        samples = self._samples(state, actions, steps)
        rate = self.learning_rate * (1 - self.learning_rate_decay * progress)

        def minibatch(carry: Any, rows: jax.Array) -> tuple[Any, jax.Array]:
            params, optimiser = carry
            batch = jax.tree.map(lambda x: x[rows], samples)
            gradient, statistics = jax.grad(self._loss, has_aux=True)(params, actions, batch)
            norm = optax.tree.norm(gradient)
            gradient = optax.tree.scale(jnp.minimum(1, self.max_gradient_norm / (norm + 1e-6)), gradient)
            return descend(ADAM, params, optimiser, gradient, rate), jnp.append(statistics, norm)

        def epoch(i: jax.Array, carry: Any) -> Any:
            order = jax.random.permutation(jax.random.fold_in(key, i), len(samples.obs))
            trained, statistics = jax.lax.scan(minibatch, carry[0], order.reshape(-1, self.batch_size))
            return trained, statistics.mean(axis=0)

        start = ((state.actor, state.critic), state.optimiser), jnp.zeros(len(self.statistics))
        ((actor, critic), optimiser), statistics = jax.lax.fori_loop(0, self.epochs, epoch, start)
        return state._replace(actor=actor, critic=critic, optimiser=optimiser), statistics

    def _scale_rewards(self, state: PPOState, steps: Experience) -> tuple[PPOState, Experience]:
        """Divide by the running SD of the discounted return, so that one setting suits any reward's scale."""

        def forward(running: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            running = self.gamma * running + step[0]
            return jnp.where(step[1], 0.0, running), running

        running, returns = jax.lax.scan(forward, state.running_return, (steps.reward, steps.ended))
        moments = absorb(state.return_moments, returns.ravel())
        scaled = jnp.clip(steps.reward / jnp.sqrt(moments.variance + 1e-8), -10, 10)
        steps = steps._replace(reward=jnp.where(self.normalize_rewards, scaled, steps.reward))
        return state._replace(running_return=running, return_moments=moments), steps

    def _samples(self, state: PPOState, actions: Actions, steps: Experience) -> Samples:
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), steps)
        value = self.value(state.critic, flat.obs).reshape(steps.reward.shape)
        next_value = self.value(state.critic, flat.next_obs).reshape(steps.reward.shape)
        advantage = advantages(steps, value, next_value, self.gamma, self.gae_lambda)
        log_prob, _ = self._log_prob_and_entropy(state.actor, actions, flat.obs, flat.action)
        return Samples(flat.obs, flat.action, log_prob, advantage.ravel(), (advantage + value).ravel())

    def _log_prob_and_entropy(
        self, actor: Any, actions: Actions, obs: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        out = mlp(actor["layers"], obs, self.activation)
        if isinstance(actions, Discrete):
            logs = jax.nn.log_softmax(out)
            chosen = jnp.sum(logs * jax.nn.one_hot(action, actions.size), axis=-1)
            return chosen, -jnp.sum(jnp.exp(logs) * logs, axis=-1).mean()
        log_prob = jax.scipy.stats.norm.logpdf(action, out, jnp.exp(actor["log_sd"])[None])
        return log_prob.sum(axis=-1), jnp.sum(actor["log_sd"] + 0.5 * jnp.log(2 * jnp.pi * jnp.e))

    def _loss(self, params: Any, actions: Actions, batch: Samples) -> tuple[jax.Array, jax.Array]:
        actor, critic = params
        log_prob, entropy = self._log_prob_and_entropy(actor, actions, batch.obs, batch.action)
        log_ratio = log_prob - batch.log_prob
        ratio = jnp.exp(log_ratio)
        advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
        clipped = jnp.clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        policy_loss = -jnp.minimum(ratio * advantage, clipped * advantage).mean()
        value_loss = jnp.mean((self.value(critic, batch.obs) - batch.target) ** 2)
        loss = policy_loss + self.value_coefficient * value_loss - self.entropy_coefficient * entropy
        kl, clip_fraction = jnp.mean(ratio - 1 - log_ratio), jnp.mean(ratio != clipped)
        return loss, jnp.stack([policy_loss, value_loss, entropy, kl, clip_fraction])
