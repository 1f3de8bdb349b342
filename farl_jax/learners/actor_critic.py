"""The base class of PPO and A2C: a stochastic actor, a state-value critic, and the processing of a rollout."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.base import Learner, MlpPolicy, SearchRange
from farl_jax.learners.distributions import greedy_action, log_prob_and_entropy, sample_action
from farl_jax.learners.experience import Experience, advantages, for_actor, for_critic, masked_mean
from farl_jax.learners.normalization import (
    CLIP,
    MIN_REWARD_VARIANCE,
    RunningStatistics,
    init_statistics,
    update_statistics,
)
from farl_jax.learners.settings import (
    Fraction,
    NonNegative,
    Positive,
    apply_gradients,
)
from farl_jax.tasks.interface import Actions, Discrete


class ActorCriticState(NamedTuple):
    """The training state of an on-policy learner.

    Attributes:
        actor: A dict of the policy network's parameters, `layers`, and for continuous actions their `log_sd`.
        critic: The value network's parameters.
        opt_state: The state of the one optimiser that updates both networks.
        running_return: The discounted sum of rewards so far in each environment's episode, with shape [envs].
        return_statistics: The running statistics of that sum, by which rewards are scaled.
    """

    actor: Any
    critic: Any
    opt_state: Any
    running_return: jax.Array
    return_statistics: RunningStatistics


class Samples(NamedTuple):
    """A rollout prepared for the loss. Each array has a leading axis of length `rollout * envs`, or one minibatch.

    Attributes:
        obs: The observations.
        action: The actions that were taken.
        log_prob: The actions' log-probabilities under the policy that took them.
        advantage: The generalised advantage estimates.
        target: The critic's regression targets.
        valid: Whether each step may be learned from, as in `Experience`.
    """

    obs: jax.Array
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array


class ActorCritic(Learner):
    """An on-policy learner with a stochastic actor and a state-value critic.

    Attributes:
        optimiser: The Optax transformation that turns a gradient into a direction.
        gae_lambda: The lambda of generalised advantage estimation.
        entropy_coefficient: The weight of the entropy bonus in the loss.
        value_coefficient: The weight of the critic's squared error in the loss.
        max_gradient_norm: The norm to which a longer gradient is scaled down.
        initial_sd: The initial standard deviation of continuous actions.
        normalize_rewards: Whether rewards are divided by the running standard deviation of the discounted return.
    """

    optimiser: ClassVar[Any]
    search_space: ClassVar[Mapping[str, SearchRange]] = {
        **Learner.search_space,
        "entropy_coefficient": SearchRange(1e-4, 0.05, log=True),
        "gae_lambda": SearchRange(0.9, 0.99),
    }

    gae_lambda: Fraction = 0.95
    entropy_coefficient: NonNegative = 0.003
    value_coefficient: NonNegative = 0.5
    max_gradient_norm: Positive = 0.5
    initial_sd: Positive = 0.5
    normalize_rewards: bool = True

    def accepts_padding(self) -> bool:
        return self.network is None

    def as_mlp(self, actor: Any) -> MlpPolicy | None:
        return MlpPolicy(actor["layers"]) if self.network is None else None

    def init(self, key: jax.Array, actions: Actions, obs: jax.Array) -> ActorCriticState:
        actor_key, critic_key = jax.random.split(key)
        actor: dict[str, Any] = {"layers": self.init_network(actor_key, for_actor(obs), actions.size, 0.01)}
        if not isinstance(actions, Discrete):
            actor["log_sd"] = jnp.zeros(actions.size) + jnp.log(self.initial_sd)
        critic = self.init_network(critic_key, for_critic(obs), 1, 1.0)
        opt_state = self.optimiser.init((actor, critic))
        return ActorCriticState(actor, critic, opt_state, jnp.zeros(self.envs), init_statistics(()))

    def greedy_action(self, actor: Any, actions: Actions, obs: jax.Array) -> jax.Array:
        return greedy_action(self.apply_network(actor["layers"], obs), actions)

    def act(self, actor: Any, actions: Actions, obs: jax.Array, key: jax.Array) -> jax.Array:
        return sample_action(self.apply_network(actor["layers"], obs), actor, actions, key)

    def value(self, critic: Any, obs: jax.Array) -> jax.Array:
        """Return the critic's state values.

        Args:
            critic: The value network's parameters.
            obs: Observations of shape [batch, features].

        Returns:
            Values of shape [batch].
        """
        return self.apply_network(critic, for_critic(obs))[:, 0]

    def _state_values(self, state: ActorCriticState, obs: jax.Array) -> jax.Array:
        return self.value(state.critic, obs)

    def _prepare_samples(
        self, state: ActorCriticState, actions: Actions, steps: Experience
    ) -> tuple[ActorCriticState, Samples]:
        """Turn a rollout into flat `Samples`, and return the state with updated return statistics and the samples."""
        state, steps = self._scale_rewards(state, steps)
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), steps)
        value = self._state_values(state, flat.obs).reshape(steps.reward.shape)
        next_value = self._state_values(state, flat.next_obs).reshape(steps.reward.shape)
        advantage = advantages(steps, value, next_value, self.gamma, self.gae_lambda)
        log_prob, _ = self._log_prob_and_entropy(state.actor, actions, flat.obs, flat.action)
        target = (advantage + value).ravel()
        return state, Samples(flat.obs, flat.action, log_prob, advantage.ravel(), target, flat.valid)

    def _scale_rewards(self, state: ActorCriticState, steps: Experience) -> tuple[ActorCriticState, Experience]:
        """Divide the rewards by the running standard deviation of the discounted return, if `normalize_rewards` is set.

        This lets the same hyperparameters suit rewards of any scale. The returned state has the updated statistics.
        """

        def forward(running: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            running = self.gamma * running + step[0]
            return jnp.where(step[1], 0.0, running), running

        running, returns = jax.lax.scan(forward, state.running_return, (steps.reward * steps.valid, steps.ended))
        statistics = update_statistics(state.return_statistics, returns.ravel(), steps.valid.ravel())
        scaled = jnp.clip(steps.reward / jnp.sqrt(statistics.variance + MIN_REWARD_VARIANCE), -CLIP, CLIP)
        steps = steps._replace(reward=jnp.where(self.normalize_rewards, scaled, steps.reward))
        return state._replace(running_return=running, return_statistics=statistics), steps

    def _log_prob_and_entropy(
        self, actor: Any, actions: Actions, obs: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return log_prob_and_entropy(self.apply_network(actor["layers"], for_actor(obs)), actor, actions, action)

    def _total_loss(
        self, values: jax.Array, batch: Samples, policy_losses: jax.Array, entropies: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the total loss, and a vector of its unweighted parts: policy loss, value loss and entropy."""
        errors = (values - batch.target) ** 2
        policy, value, entropy = parts = masked_mean(jnp.stack([policy_losses, errors, entropies]), batch.valid)
        return policy + self.value_coefficient * value - self.entropy_coefficient * entropy, parts

    def _apply_gradients(
        self, params: Any, opt_state: Any, gradient: Any, progress: jax.Array
    ) -> tuple[Any, jax.Array]:
        """Take one step with the clipped gradient. Return `(params, opt_state)` and the norm before clipping."""
        norm, rate = optax.tree.norm(gradient), self.learning_rate_at(progress)
        gradient = optax.tree.scale(jnp.minimum(1, self.max_gradient_norm / (norm + 1e-6)), gradient)
        return apply_gradients(self.optimiser, params, opt_state, gradient, rate), norm
