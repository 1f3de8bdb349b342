"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018).

Discrete actions take exact expectations in place of samples (Christodoulou, 2019).
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.experience import Replayed, valid_mean
from farl_jax.learners.networks import init_mlp, mlp
from farl_jax.learners.off_policy import OffPolicy, repeated
from farl_jax.learners.settings import Count, Fraction, Positive, check_delay, descend, shape
from farl_jax.tasks.interface import Actions, Discrete

ADAM = optax.scale_by_adam()


class SACState(NamedTuple):
    actor: Any
    log_alpha: jax.Array
    critics: Any
    targets: Any
    actor_optimiser: Any
    critic_optimiser: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SAC(OffPolicy):
    """The actor and the temperature follow every `policy_delay`-th critic update.

    The entropy target is `target_entropy` nats for each continuous action, or `target_entropy_share` of
    the discrete maximum.
    """

    name: ClassVar[str] = "sac"
    statistics: ClassVar[tuple[str, ...]] = (
        "critic_loss",
        "q_value",
        "gradient_norm",
        "policy_loss",
        "entropy",
        "alpha",
    )

    initial_alpha: Positive = 0.02
    initial_sd: Positive = 0.4
    target_entropy: float = -1.0
    target_entropy_share: Fraction = 0.3
    policy_delay: Count = shape(2)

    def check(self) -> None:
        check_delay(self.policy_delay, self.updates)

    def init(self, key: jax.Array, actions: Actions, padded: int, width: jax.Array) -> SACState:
        actor_key, *critic_keys = jax.random.split(key, 3)
        n, discrete = actions.size, isinstance(actions, Discrete)
        actor = init_mlp(actor_key, (padded, *self.hidden, n if discrete else 2 * n), width, 0.01)
        if discrete:
            critics = [init_mlp(k, (padded, *self.hidden, n), width, 0.1) for k in critic_keys]
        else:
            actor[-1]["b"] = actor[-1]["b"].at[n:].set(jnp.log(self.initial_sd))
            critics = [init_mlp(k, (n + padded, *self.hidden, 1), n + width, 0.1) for k in critic_keys]
        log_alpha = jnp.log(self.initial_alpha)
        return SACState(actor, log_alpha, critics, critics, ADAM.init((actor, log_alpha)), ADAM.init(critics))

    def mode(self, actor: Any, actions: Actions, obs: jax.Array) -> jax.Array:
        out = mlp(actor, obs, self.activation)
        return out.argmax(axis=-1) if isinstance(actions, Discrete) else jnp.tanh(out[:, : actions.size])

    def act(self, actor: Any, actions: Actions, obs: jax.Array, key: jax.Array) -> jax.Array:
        if isinstance(actions, Discrete):
            return jax.random.categorical(key, mlp(actor, obs, self.activation))
        return self._squashed(actor, obs, jax.random.normal(key, (len(obs), actions.size)))[0]

    def q_values(self, critics: Any, actions: Actions, obs: jax.Array, action: jax.Array) -> jax.Array:
        """Both critics' values, as [2, batch]."""
        if isinstance(actions, Discrete):
            return jnp.sum(self._critics(critics, obs) * jax.nn.one_hot(action, actions.size)[None], axis=-1)
        # The action goes first, so that the observation's padding stays last.
        return self._critics(critics, jnp.concatenate([action, obs], axis=-1))[..., 0]

    def update(
        self, state: SACState, actions: Actions, batches: Replayed, key: jax.Array, progress: jax.Array
    ) -> tuple[SACState, jax.Array]:
        """Learn from the first `updates` of the batches. Returns the mean `statistics`."""
        rate = self._rate(progress)
        noise = jax.random.normal(key, (len(batches.reward), 2, self.batch_size, actions.size))

        def critic_step(state: SACState, inputs: tuple[Replayed, jax.Array]) -> tuple[SACState, jax.Array]:
            batch, noise = inputs
            later, _ = self._soft_value(state.actor, state.targets, state, actions, batch.next_obs, noise[0])
            target = batch.reward + batch.discount * later

            def loss(critics: Any) -> tuple[jax.Array, jax.Array]:
                q = self.q_values(critics, actions, batch.obs, batch.action)
                return valid_mean((q - target[None]) ** 2, batch.valid).mean(), valid_mean(q, batch.valid).mean()

            (error, q), gradient = jax.value_and_grad(loss, has_aux=True)(state.critics)
            critics, optimiser = descend(ADAM, state.critics, state.critic_optimiser, gradient, rate)
            targets = optax.incremental_update(critics, state.targets, self.tau)
            state = state._replace(critics=critics, targets=targets, critic_optimiser=optimiser)
            return state, jnp.stack([error, q, optax.tree.norm(gradient)])

        def cycle(state: SACState, inputs: tuple[Replayed, jax.Array]) -> tuple[SACState, jax.Array]:
            state, critic_statistics = jax.lax.scan(critic_step, state, inputs)
            batch, noise = jax.tree.map(lambda x: x[-1], inputs)
            state, statistics = self._actor_step(state, actions, batch, noise[1], rate)
            return state, jnp.concatenate([critic_statistics.mean(axis=0), statistics])

        cycles = jax.tree.map(lambda x: x.reshape(-1, self.policy_delay, *x.shape[1:]), (batches, noise))
        return repeated(cycle, state, cycles, self.updates // self.policy_delay, len(self.statistics))

    def _actor_step(
        self, state: SACState, actions: Actions, batch: Replayed, noise: jax.Array, rate: jax.Array
    ) -> tuple[SACState, jax.Array]:
        def loss(actor: Any) -> tuple[jax.Array, jax.Array]:
            value, entropy = self._soft_value(actor, state.critics, state, actions, batch.obs, noise)
            return -valid_mean(value, batch.valid), valid_mean(entropy, batch.valid)

        (policy_loss, entropy), gradient = jax.value_and_grad(loss, has_aux=True)(state.actor)
        if isinstance(actions, Discrete):
            surplus = entropy - self.target_entropy_share * jnp.log(actions.size)
        else:
            surplus = entropy - self.target_entropy * actions.size
        params = (state.actor, state.log_alpha)
        (actor, log_alpha), optimiser = descend(ADAM, params, state.actor_optimiser, (gradient, surplus), rate)
        state = state._replace(actor=actor, log_alpha=log_alpha, actor_optimiser=optimiser)
        return state, jnp.stack([policy_loss, entropy, jnp.exp(log_alpha)])

    def _soft_value(
        self, actor: Any, critics: Any, state: SACState, actions: Actions, obs: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """V(s) = E[min Q(s, a)] + alpha * H(pi(s)), and the entropy H."""
        if isinstance(actions, Discrete):
            logs = jax.nn.log_softmax(mlp(actor, obs, self.activation))
            q = jnp.sum(jnp.exp(logs) * self._critics(critics, obs).min(axis=0), axis=-1)
            entropy = -jnp.sum(jnp.exp(logs) * logs, axis=-1)
        else:
            action, entropy = self._squashed(actor, obs, noise)
            q = jnp.minimum(*self.q_values(critics, actions, obs, action))
        return q + jnp.exp(state.log_alpha) * entropy, entropy

    def _squashed(self, actor: Any, obs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A tanh-Gaussian action, and minus its log density."""
        mean, log_sd = jnp.split(mlp(actor, obs, self.activation), 2, axis=-1)
        log_sd = jnp.clip(log_sd, -10.0, 2.0)
        raw = mean + jnp.exp(log_sd) * noise
        log_slope = 2 * (jnp.log(2.0) - raw - jax.nn.softplus(-2 * raw))
        return jnp.tanh(raw), jnp.sum(0.5 * (noise**2 + jnp.log(2 * jnp.pi)) + log_sd + log_slope, axis=-1)

    def _critics(self, critics: Any, x: jax.Array) -> jax.Array:
        return jnp.stack([mlp(critic, x, self.activation, self.layer_norm) for critic in critics])
