"""Deep Q-learning (Mnih et al., 2015) with double targets (van Hasselt et al., 2016), for discrete actions."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.experience import Replayed, valid_mean
from farl_jax.learners.networks import init_mlp, mlp
from farl_jax.learners.off_policy import OffPolicy, repeated
from farl_jax.learners.settings import Count, Fraction, Rate, descend, shape
from farl_jax.tasks.interface import Actions

ADAM = optax.scale_by_adam()


class DQNState(NamedTuple):
    """The `actor` is the Q-network's layers, with the chance of a random action."""

    actor: Any
    target: Any
    optimiser: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DQN(OffPolicy):
    """The chance of a random action falls from 1 to `final_epsilon` over `exploration_share` of training."""

    name: ClassVar[str] = "dqn"
    statistics: ClassVar[tuple[str, ...]] = ("critic_loss", "q_value", "gradient_norm")

    learning_rate: Rate = 1e-3
    final_epsilon: Fraction = 0.05
    exploration_share: Rate = 0.3
    updates: Count = 4
    batch_size: Count = shape(64)

    def init(self, key: jax.Array, actions: Actions, padded: int, width: jax.Array) -> DQNState:
        layers = init_mlp(key, (padded, *self.hidden, actions.size), width, 0.1)
        return DQNState({"layers": layers, "epsilon": jnp.float32(1)}, layers, ADAM.init(layers))

    def q_values(self, layers: Any, obs: jax.Array) -> jax.Array:
        return mlp(layers, obs, self.activation, self.layer_norm)

    def mode(self, actor: Any, actions: Actions, obs: jax.Array) -> jax.Array:
        return self.q_values(actor["layers"], obs).argmax(axis=-1)

    def act(self, actor: Any, actions: Actions, obs: jax.Array, key: jax.Array) -> jax.Array:
        chance_key, action_key = jax.random.split(key)
        explores = jax.random.uniform(chance_key, (len(obs),)) < actor["epsilon"]
        return jnp.where(explores, actions.sample(action_key, (len(obs),)), self.mode(actor, actions, obs))

    def update(
        self, state: DQNState, actions: Actions, batches: Replayed, key: jax.Array, progress: jax.Array
    ) -> tuple[DQNState, jax.Array]:
        """Learn from the first `updates` of the batches. Returns the mean `statistics`."""
        epsilon = 1 - (1 - self.final_epsilon) * jnp.minimum(1, progress / self.exploration_share)

        def value(layers: Any, obs: jax.Array, action: jax.Array) -> jax.Array:
            return jnp.sum(self.q_values(layers, obs) * jax.nn.one_hot(action, actions.size), axis=-1)

        def step(state: DQNState, batch: Replayed) -> tuple[DQNState, jax.Array]:
            greedy = self.mode(state.actor, actions, batch.next_obs)
            target = batch.reward + batch.discount * value(state.target, batch.next_obs, greedy)

            def loss(layers: Any) -> tuple[jax.Array, jax.Array]:
                q = value(layers, batch.obs, batch.action)
                return valid_mean(optax.huber_loss(q, target), batch.valid), valid_mean(q, batch.valid)

            (error, q), gradient = jax.value_and_grad(loss, has_aux=True)(state.actor["layers"])
            layers, optimiser = descend(ADAM, state.actor["layers"], state.optimiser, gradient, self._rate(progress))
            follower = optax.incremental_update(layers, state.target, self.tau)
            state = DQNState({"layers": layers, "epsilon": epsilon}, follower, optimiser)
            return state, jnp.stack([error, q, optax.tree.norm(gradient)])

        return repeated(step, state, batches, self.updates, len(self.statistics))
