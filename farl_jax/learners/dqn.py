"""Deep Q-learning (Mnih et al., 2015) with double targets (van Hasselt et al., 2016), for discrete actions."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.base import MlpPolicy
from farl_jax.learners.experience import ReplayBatch, masked_mean
from farl_jax.learners.off_policy import OffPolicyLearner, run_updates
from farl_jax.learners.settings import Count, Fraction, Rate, apply_gradients, static_field
from farl_jax.tasks.interface import Actions, Discrete

ADAM = optax.scale_by_adam()


class DQNState(NamedTuple):
    """DQN's training state.

    Attributes:
        actor: A dict of the Q-network's parameters, `layers`, and the probability of a random action, `epsilon`.
        target: The target network's parameters.
        opt_state: The optimiser's state.
    """

    actor: Any
    target: Any
    opt_state: Any


class DQN(OffPolicyLearner):
    """Double deep Q-learning with epsilon-greedy exploration, for discrete actions.

    The probability of a random action, epsilon, falls linearly from 1. `OffPolicyLearner` and `Learner` describe the
    other hyperparameters.

    Attributes:
        learning_rate: The initial step size of Adam.
        final_epsilon: The value at which epsilon stops falling.
        exploration_share: The share of training after which epsilon reaches `final_epsilon`.
        updates: The number of batches to learn from after each rollout.
        batch_size: The number of transitions in a batch.
    """

    metric_names: ClassVar[tuple[str, ...]] = ("critic_loss", "q_value", "gradient_norm")
    action_spaces: ClassVar[tuple[type, ...]] = (Discrete,)
    resumable: ClassVar[bool] = False  # Epsilon's schedule depends on the training length.
    supports_long_warmup: ClassVar[bool] = False

    learning_rate: Rate = 1e-3
    final_epsilon: Fraction = 0.05
    exploration_share: Rate = 0.3
    updates: Count = 4
    batch_size: Count = static_field(64)

    def accepts_padding(self) -> bool:
        return self.network is None

    def as_mlp(self, actor: Any) -> MlpPolicy | None:
        return MlpPolicy(actor["layers"], self.layer_norm) if self.network is None else None

    def init(self, key: jax.Array, actions: Actions, obs: jax.Array) -> DQNState:
        layers = self.init_network(key, obs, actions.size, 0.1)
        return DQNState({"layers": layers, "epsilon": jnp.float32(1)}, layers, ADAM.init(layers))

    def q_values(self, layers: Any, obs: jax.Array) -> jax.Array:
        """Return the value of every action.

        Args:
            layers: The parameters of the Q-network or of its target network.
            obs: Observations of shape [batch, features].

        Returns:
            Values of shape [batch, actions.size].
        """
        return self.apply_network(layers, obs, self.layer_norm)

    def greedy_action(self, actor: Any, actions: Actions, obs: jax.Array) -> jax.Array:
        return self.q_values(actor["layers"], obs).argmax(axis=-1)

    def act(self, actor: Any, actions: Actions, obs: jax.Array, key: jax.Array) -> jax.Array:
        chance_key, action_key = jax.random.split(key)
        explores = jax.random.uniform(chance_key, (len(obs),)) < actor["epsilon"]
        return jnp.where(explores, actions.sample(action_key, (len(obs),)), self.greedy_action(actor, actions, obs))

    def update(
        self, state: DQNState, actions: Actions, batches: ReplayBatch, key: jax.Array, progress: jax.Array
    ) -> tuple[DQNState, jax.Array]:
        """Learn from the first `updates` batches, and return the next state and the mean metrics."""
        epsilon = 1 - (1 - self.final_epsilon) * jnp.minimum(1, progress / self.exploration_share)

        def value(layers: Any, obs: jax.Array, action: jax.Array) -> jax.Array:
            return jnp.sum(self.q_values(layers, obs) * jax.nn.one_hot(action, actions.size), axis=-1)

        def step(state: DQNState, batch: ReplayBatch) -> tuple[DQNState, jax.Array]:
            greedy = self.greedy_action(state.actor, actions, batch.next_obs)
            target = batch.reward + batch.discount * value(state.target, batch.next_obs, greedy)

            def loss(layers: Any) -> tuple[jax.Array, jax.Array]:
                q = value(layers, batch.obs, batch.action)
                return masked_mean(optax.huber_loss(q, target), batch.valid), masked_mean(q, batch.valid)

            (critic_loss, q), gradient = jax.value_and_grad(loss, has_aux=True)(state.actor["layers"])
            layers, opt_state = apply_gradients(
                ADAM, state.actor["layers"], state.opt_state, gradient, self.learning_rate_at(progress)
            )
            target_layers = optax.incremental_update(layers, state.target, self.tau)
            state = DQNState({"layers": layers, "epsilon": epsilon}, target_layers, opt_state)
            return state, jnp.stack([critic_loss, q, optax.tree.norm(gradient)])

        return run_updates(step, state, batches, self.updates, len(self.metric_names))
