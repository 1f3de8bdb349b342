"""Twin delayed DDPG (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016) as its special case."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.experience import Replayed, valid_mean
from farl_jax.learners.networks import init_mlp, mlp
from farl_jax.learners.off_policy import OffPolicy, repeated
from farl_jax.learners.settings import Count, NonNegative, Rate, check_delay, descend, shape
from farl_jax.tasks.interface import Actions

ADAM = optax.scale_by_adam()


class TD3State(NamedTuple):
    actor: Any
    critics: Any
    target_actor: Any
    target_critics: Any
    actor_optimiser: Any
    critic_optimiser: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TD3(OffPolicy):
    """Explores with Gaussian `action_noise`. The actor and the targets follow every `policy_delay`-th update.

    Beyond the paper, `saturation_penalty` weighs the squared actions before their squashing. Without it an early
    critic drives the actor to the bounds, where tanh passes no gradient, and a short run never recovers.
    """

    name: ClassVar[str] = "td3"
    statistics: ClassVar[tuple[str, ...]] = ("critic_loss", "q_value", "gradient_norm", "policy_loss")
    twins: ClassVar[int] = 2

    learning_rate: Rate = 2e-3
    action_noise: NonNegative = 0.25
    target_noise: NonNegative = 0.1
    target_noise_clip: NonNegative = 0.5
    saturation_penalty: NonNegative = 0.3
    policy_delay: Count = shape(2)

    def check(self) -> None:
        check_delay(self.policy_delay, self.updates)

    def init(self, key: jax.Array, actions: Actions, padded: int, width: jax.Array) -> TD3State:
        actor_key, *critic_keys = jax.random.split(key, 1 + self.twins)
        n = actions.size
        actor = init_mlp(actor_key, (padded, *self.hidden, n), width, 0.01)
        critics = [init_mlp(k, (n + padded, *self.hidden, 1), n + width, 0.1) for k in critic_keys]
        return TD3State(actor, critics, actor, critics, ADAM.init(actor), ADAM.init(critics))

    def mode(self, actor: Any, actions: Actions, obs: jax.Array) -> jax.Array:
        return jnp.tanh(mlp(actor, obs, self.activation))

    def act(self, actor: Any, actions: Actions, obs: jax.Array, key: jax.Array) -> jax.Array:
        action = self.mode(actor, actions, obs)
        return jnp.clip(action + self.action_noise * jax.random.normal(key, action.shape), -1, 1)

    def q_values(self, critics: Any, actions: Actions, obs: jax.Array, action: jax.Array) -> jax.Array:
        """Each critic's values, as [critic, batch]. The action goes first, so that the padding stays last."""
        inputs = jnp.concatenate([action, obs], axis=-1)
        return jnp.stack([mlp(critic, inputs, self.activation, self.layer_norm)[:, 0] for critic in critics])

    def update(
        self, state: TD3State, actions: Actions, batches: Replayed, key: jax.Array, progress: jax.Array
    ) -> tuple[TD3State, jax.Array]:
        """Learn from the first `updates` of the batches. Returns the mean `statistics`."""
        rate, limit = self._rate(progress), self.target_noise_clip
        noise = jnp.clip(self.target_noise * jax.random.normal(key, batches.action.shape), -limit, limit)

        def critic_step(state: TD3State, inputs: tuple[Replayed, jax.Array]) -> tuple[TD3State, jax.Array]:
            batch, noise = inputs
            smoothed = jnp.clip(self.mode(state.target_actor, actions, batch.next_obs) + noise, -1, 1)
            later = self.q_values(state.target_critics, actions, batch.next_obs, smoothed).min(axis=0)
            target = batch.reward + batch.discount * later

            def loss(critics: Any) -> tuple[jax.Array, jax.Array]:
                q = self.q_values(critics, actions, batch.obs, batch.action)
                return valid_mean((q - target[None]) ** 2, batch.valid).mean(), valid_mean(q, batch.valid).mean()

            (error, q), gradient = jax.value_and_grad(loss, has_aux=True)(state.critics)
            critics, optimiser = descend(ADAM, state.critics, state.critic_optimiser, gradient, rate)
            statistics = jnp.stack([error, q, optax.tree.norm(gradient)])
            return state._replace(critics=critics, critic_optimiser=optimiser), statistics

        def cycle(state: TD3State, inputs: tuple[Replayed, jax.Array]) -> tuple[TD3State, jax.Array]:
            state, statistics = jax.lax.scan(critic_step, state, inputs)
            obs, valid = inputs[0].obs[-1], inputs[0].valid[-1]

            def loss(actor: Any) -> jax.Array:
                raw = mlp(actor, obs, self.activation)
                q = self.q_values(state.critics[:1], actions, obs, jnp.tanh(raw))
                return valid_mean(self.saturation_penalty * jnp.sum(raw**2, axis=-1) - q[0], valid)

            policy_loss, gradient = jax.value_and_grad(loss)(state.actor)
            actor, optimiser = descend(ADAM, state.actor, state.actor_optimiser, gradient, rate)
            targets = (state.target_actor, state.target_critics)
            target_actor, target_critics = optax.incremental_update((actor, state.critics), targets, self.tau)
            state = TD3State(actor, state.critics, target_actor, target_critics, optimiser, state.critic_optimiser)
            return state, jnp.append(statistics.mean(axis=0), policy_loss)

        cycles = jax.tree.map(lambda x: x.reshape(-1, self.policy_delay, *x.shape[1:]), (batches, noise))
        return repeated(cycle, state, cycles, self.updates // self.policy_delay, len(self.statistics))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DDPG(TD3):
    """One critic, and by default neither smoothing of the target nor a delay."""

    name: ClassVar[str] = "ddpg"
    twins: ClassVar[int] = 1

    tau: Rate = 0.02
    target_noise: NonNegative = 0.0
    policy_delay: Count = shape(1)
