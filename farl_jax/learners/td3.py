"""Twin delayed DDPG (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016) as its special case."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.base import MlpPolicy
from farl_jax.learners.experience import ReplayBatch, for_actor, for_critic, masked_mean
from farl_jax.learners.off_policy import OffPolicyLearner, run_updates
from farl_jax.learners.settings import Count, NonNegative, Rate, apply_gradients, check_delay, static_field
from farl_jax.tasks.interface import Actions, Box

ADAM = optax.scale_by_adam()


class TD3State(NamedTuple):
    """The training state of TD3 and DDPG. `critics` and `target_critics` are lists with one entry per critic."""

    actor: Any
    critics: Any
    target_actor: Any
    target_critics: Any
    actor_opt_state: Any
    critic_opt_state: Any


class TD3(OffPolicyLearner):
    """Twin delayed deep deterministic policy gradient, for continuous actions.

    Noise is measured in the policy's action range of [-1, 1]. `OffPolicyLearner` and `Learner` describe the other
    hyperparameters.

    Attributes:
        twins: The number of critics. It is a class constant.
        action_noise: The standard deviation of the Gaussian noise that is added to actions for exploration.
        target_noise: The standard deviation of the noise that is added to the target policy's actions to smooth the
            critics' target.
        target_noise_clip: The largest absolute value of that smoothing noise.
        saturation_penalty: The weight in the actor's loss of its squared outputs before tanh. This penalty is not in
            the paper. Without it, an early critic drives the actor to the bounds, where tanh passes no gradient, and a
            short run never recovers.
        policy_delay: The number of critic updates per update of the actor and the target networks. It must divide
            `updates`.
    """

    metric_names: ClassVar[tuple[str, ...]] = ("critic_loss", "q_value", "gradient_norm", "policy_loss")
    action_spaces: ClassVar[tuple[type, ...]] = (Box,)
    twins: ClassVar[int] = 2
    takes_critic_features: ClassVar[bool] = True

    action_noise: NonNegative = 0.25
    target_noise: NonNegative = 0.1
    target_noise_clip: NonNegative = 0.5
    saturation_penalty: NonNegative = 0.3
    policy_delay: Count = static_field(2)

    def check(self) -> None:
        check_delay(self.policy_delay, self.updates)

    def accepts_padding(self) -> bool:
        return self.network is None

    def as_mlp(self, actor: Any) -> MlpPolicy | None:
        return MlpPolicy(actor, squashed=True) if self.network is None else None

    def init(self, key: jax.Array, actions: Actions, obs: jax.Array) -> TD3State:
        actor_key, *critic_keys = jax.random.split(key, 1 + self.twins)
        n = actions.size
        actor = self.init_network(actor_key, for_actor(obs), n, 0.01)
        critics = [self.init_network(k, jnp.append(jnp.ones(n), for_critic(obs)), 1, 0.1) for k in critic_keys]
        return TD3State(actor, critics, actor, critics, ADAM.init(actor), ADAM.init(critics))

    def greedy_action(self, actor: Any, actions: Actions, obs: jax.Array) -> jax.Array:
        return jnp.tanh(self.apply_network(actor, for_actor(obs)))

    def act(self, actor: Any, actions: Actions, obs: jax.Array, key: jax.Array) -> jax.Array:
        action = self.greedy_action(actor, actions, obs)
        return jnp.clip(action + self.action_noise * jax.random.normal(key, action.shape), -1, 1)

    def q_values(self, critics: Any, actions: Actions, obs: jax.Array, action: jax.Array) -> jax.Array:
        """Return each critic's value of the given actions.

        Args:
            critics: A list of the critics' parameters.
            actions: The task's action space.
            obs: Observations of shape [batch, features].
            action: Actions of shape [batch, actions.size].

        Returns:
            Values of shape [critic, batch].
        """
        # The action goes first, so that the observation's padding stays last.
        inputs = jnp.concatenate([action, for_critic(obs)], axis=-1)
        return jnp.stack([self.apply_network(critic, inputs, self.layer_norm)[:, 0] for critic in critics])

    def update(
        self, state: TD3State, actions: Actions, batches: ReplayBatch, key: jax.Array, progress: jax.Array
    ) -> tuple[TD3State, jax.Array]:
        """Learn from the first `updates` batches, and return the next state and the mean metrics."""
        rate, limit = self.learning_rate_at(progress), self.target_noise_clip
        noise = jnp.clip(self.target_noise * jax.random.normal(key, batches.action.shape), -limit, limit)

        def critic_step(state: TD3State, inputs: tuple[ReplayBatch, jax.Array]) -> tuple[TD3State, jax.Array]:
            batch, noise = inputs
            next_action = jnp.clip(self.greedy_action(state.target_actor, actions, batch.next_obs) + noise, -1, 1)
            next_value = self.q_values(state.target_critics, actions, batch.next_obs, next_action).min(axis=0)
            target = batch.reward + batch.discount * next_value

            def loss(critics: Any) -> tuple[jax.Array, jax.Array]:
                q = self.q_values(critics, actions, batch.obs, batch.action)
                return masked_mean((q - target[None]) ** 2, batch.valid).mean(), masked_mean(q, batch.valid).mean()

            (critic_loss, q), gradient = jax.value_and_grad(loss, has_aux=True)(state.critics)
            critics, opt_state = apply_gradients(ADAM, state.critics, state.critic_opt_state, gradient, rate)
            metrics = jnp.stack([critic_loss, q, optax.tree.norm(gradient)])
            return state._replace(critics=critics, critic_opt_state=opt_state), metrics

        def cycle(state: TD3State, inputs: tuple[ReplayBatch, jax.Array]) -> tuple[TD3State, jax.Array]:
            state, metrics = jax.lax.scan(critic_step, state, inputs)
            obs, valid = jax.tree.map(lambda x: x[-1], (inputs[0].obs, inputs[0].valid))

            def loss(actor: Any) -> jax.Array:
                pre_tanh = self.apply_network(actor, for_actor(obs))
                q = self.q_values(state.critics[:1], actions, obs, jnp.tanh(pre_tanh))
                return masked_mean(self.saturation_penalty * jnp.sum(pre_tanh**2, axis=-1) - q[0], valid)

            policy_loss, gradient = jax.value_and_grad(loss)(state.actor)
            actor, opt_state = apply_gradients(ADAM, state.actor, state.actor_opt_state, gradient, rate)
            targets = (state.target_actor, state.target_critics)
            target_actor, target_critics = optax.incremental_update((actor, state.critics), targets, self.tau)
            state = TD3State(actor, state.critics, target_actor, target_critics, opt_state, state.critic_opt_state)
            return state, jnp.append(metrics.mean(axis=0), policy_loss)

        # A cycle is `policy_delay` critic updates, followed by one update of the actor and the target networks.
        cycles = jax.tree.map(lambda x: x.reshape(-1, self.policy_delay, *x.shape[1:]), (batches, noise))
        return run_updates(cycle, state, cycles, self.updates // self.policy_delay, len(self.metric_names))


class DDPG(TD3):
    """Deep deterministic policy gradient, for continuous actions.

    It is `TD3` with one critic and, by default, without target smoothing or delayed updates. `TD3`, `OffPolicyLearner`
    and `Learner` describe the other hyperparameters.

    Attributes:
        tau: The share by which a target network moves towards its online network in an update.
        target_noise: The standard deviation of the noise on the target policy's actions. The default of 0 turns it off.
        policy_delay: The number of critic updates per update of the actor and the target networks. It must divide
            `updates`.
    """

    twins: ClassVar[int] = 1
    takes_critic_features: ClassVar[bool] = True

    tau: Rate = 0.02
    target_noise: NonNegative = 0.0
    policy_delay: Count = static_field(1)
