"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018).

For discrete actions, expectations over actions are computed exactly instead of sampled (Christodoulou, 2019).
"""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.base import MlpPolicy, Profile
from farl_jax.learners.experience import ReplayBatch, for_actor, for_critic, masked_mean
from farl_jax.learners.off_policy import OffPolicyLearner, run_updates
from farl_jax.learners.settings import Count, Fraction, Positive, apply_gradients, check_delay, static_field
from farl_jax.tasks.interface import Actions, Discrete

ADAM = optax.scale_by_adam()


class SACState(NamedTuple):
    """SAC's training state.

    Attributes:
        actor: The policy network's parameters.
        log_alpha: The logarithm of the temperature.
        critics: A list of the two critics' parameters.
        targets: The parameters of the critics' target networks.
        actor_opt_state: The optimiser's state for the actor and the temperature.
        critic_opt_state: The optimiser's state for the critics.
    """

    actor: Any
    log_alpha: jax.Array
    critics: Any
    targets: Any
    actor_opt_state: Any
    critic_opt_state: Any


class SAC(OffPolicyLearner):
    """Soft actor-critic with two critics and a learned temperature, for discrete and continuous actions.

    `OffPolicyLearner` and `Learner` describe the other hyperparameters.

    Attributes:
        initial_alpha: The initial temperature, which is the weight of the policy's entropy in the objective.
        initial_sd: The initial standard deviation of continuous actions, before they pass through tanh.
        target_entropy: The entropy towards which the temperature steers a continuous policy, in nats per action
            dimension.
        target_entropy_share: The entropy target of a discrete policy, as a share of the uniform policy's entropy.
        policy_delay: The number of critic updates per update of the actor and the temperature. It must divide
            `updates`.
    """

    takes_critic_features: ClassVar[bool] = True
    metric_names: ClassVar[tuple[str, ...]] = (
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
    policy_delay: Count = static_field(2)

    def check(self) -> None:
        check_delay(self.policy_delay, self.updates)

    def accepts_padding(self) -> bool:
        return self.network is None

    def as_mlp(self, actor: Any) -> MlpPolicy | None:
        return MlpPolicy(actor, squashed=True) if self.network is None else None

    def with_profile(self, profile: Profile, steps: int) -> Self:
        alpha = {"entropy": 0.1, "coverage": 0.2}.get(profile, self.initial_alpha)
        return super().with_profile(profile, steps).replace(initial_alpha=alpha)

    def init(self, key: jax.Array, actions: Actions, obs: jax.Array) -> SACState:
        actor_key, *critic_keys = jax.random.split(key, 3)
        n, discrete = actions.size, isinstance(actions, Discrete)
        obs, critic_obs = for_actor(obs), for_critic(obs)
        if discrete:
            actor = self.init_network(actor_key, obs, n, 0.01)
            critics = [self.init_network(k, critic_obs, n, 0.1) for k in critic_keys]
        else:
            means_and_log_sds = jnp.append(jnp.zeros(n), jnp.full(n, jnp.log(self.initial_sd)))
            actor = self.init_network(actor_key, obs, 2 * n, 0.01, means_and_log_sds)
            critics = [self.init_network(k, jnp.append(jnp.ones(n), critic_obs), 1, 0.1) for k in critic_keys]
        log_alpha = jnp.log(self.initial_alpha)
        return SACState(actor, log_alpha, critics, critics, ADAM.init((actor, log_alpha)), ADAM.init(critics))

    def greedy_action(self, actor: Any, actions: Actions, obs: jax.Array) -> jax.Array:
        outputs = self.apply_network(actor, obs)
        return outputs.argmax(axis=-1) if isinstance(actions, Discrete) else jnp.tanh(outputs[:, : actions.size])

    def act(self, actor: Any, actions: Actions, obs: jax.Array, key: jax.Array) -> jax.Array:
        if isinstance(actions, Discrete):
            return jax.random.categorical(key, self.apply_network(actor, obs))
        return self._sample_tanh_gaussian(actor, obs, jax.random.normal(key, (len(obs), actions.size)))[0]

    def q_values(self, critics: Any, actions: Actions, obs: jax.Array, action: jax.Array) -> jax.Array:
        """Return each critic's value of the given actions.

        Args:
            critics: A list of the critics' parameters.
            actions: The task's action space.
            obs: Observations of shape [batch, features].
            action: Actions of shape [batch] if discrete, or [batch, actions.size] if continuous.

        Returns:
            Values of shape [2, batch].
        """
        obs = for_critic(obs)
        if isinstance(actions, Discrete):
            return jnp.sum(self._apply_critics(critics, obs) * jax.nn.one_hot(action, actions.size)[None], axis=-1)
        # The action goes first, so that the observation's padding stays last.
        return self._apply_critics(critics, jnp.concatenate([action, obs], axis=-1))[..., 0]

    def update(
        self, state: SACState, actions: Actions, batches: ReplayBatch, key: jax.Array, progress: jax.Array
    ) -> tuple[SACState, jax.Array]:
        """Learn from the first `updates` batches, and return the next state and the mean metrics."""
        rate = self.learning_rate_at(progress)
        # Each batch gets two draws: the first for the critics' target, and the second for the actor's loss.
        noise = jax.random.normal(key, (len(batches.reward), 2, self.batch_size, actions.size))

        def critic_step(state: SACState, inputs: tuple[ReplayBatch, jax.Array]) -> tuple[SACState, jax.Array]:
            batch, noise = inputs
            next_value, _ = self._soft_value(state.actor, state.targets, state, actions, batch.next_obs, noise[0])
            target = batch.reward + batch.discount * next_value

            def loss(critics: Any) -> tuple[jax.Array, jax.Array]:
                q = self.q_values(critics, actions, batch.obs, batch.action)
                return masked_mean((q - target[None]) ** 2, batch.valid).mean(), masked_mean(q, batch.valid).mean()

            (critic_loss, q), gradient = jax.value_and_grad(loss, has_aux=True)(state.critics)
            critics, opt_state = apply_gradients(ADAM, state.critics, state.critic_opt_state, gradient, rate)
            targets = optax.incremental_update(critics, state.targets, self.tau)
            state = state._replace(critics=critics, targets=targets, critic_opt_state=opt_state)
            return state, jnp.stack([critic_loss, q, optax.tree.norm(gradient)])

        def cycle(state: SACState, inputs: tuple[ReplayBatch, jax.Array]) -> tuple[SACState, jax.Array]:
            state, critic_metrics = jax.lax.scan(critic_step, state, inputs)
            batch, noise = jax.tree.map(lambda x: x[-1], inputs)
            state, metrics = self._actor_step(state, actions, batch, noise[1], rate)
            return state, jnp.concatenate([critic_metrics.mean(axis=0), metrics])

        # A cycle is `policy_delay` critic updates, followed by one actor update on the last of their batches.
        cycles = jax.tree.map(lambda x: x.reshape(-1, self.policy_delay, *x.shape[1:]), (batches, noise))
        return run_updates(cycle, state, cycles, self.updates // self.policy_delay, len(self.metric_names))

    def _actor_step(
        self, state: SACState, actions: Actions, batch: ReplayBatch, noise: jax.Array, rate: jax.Array
    ) -> tuple[SACState, jax.Array]:
        """Update the actor and the temperature once. Return the state, and the policy loss, entropy and temperature."""

        def loss(actor: Any) -> tuple[jax.Array, jax.Array]:
            value, entropy = self._soft_value(actor, state.critics, state, actions, batch.obs, noise)
            return -masked_mean(value, batch.valid), masked_mean(entropy, batch.valid)

        (policy_loss, entropy), gradient = jax.value_and_grad(loss, has_aux=True)(state.actor)
        if isinstance(actions, Discrete):
            excess_entropy = entropy - self.target_entropy_share * jnp.log(actions.size)
        else:
            excess_entropy = entropy - self.target_entropy * actions.size
        # The excess entropy serves as the gradient of `log_alpha`, so the temperature falls while it is positive.
        params = (state.actor, state.log_alpha)
        (actor, log_alpha), opt_state = apply_gradients(
            ADAM, params, state.actor_opt_state, (gradient, excess_entropy), rate
        )
        state = state._replace(actor=actor, log_alpha=log_alpha, actor_opt_state=opt_state)
        return state, jnp.stack([policy_loss, entropy, jnp.exp(log_alpha)])

    def _soft_value(
        self, actor: Any, critics: Any, state: SACState, actions: Actions, obs: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the soft value V(s) = E[min Q(s, a)] + alpha * H(pi(s)) and the entropy H, both of shape [batch]."""
        if isinstance(actions, Discrete):
            log_probs = jax.nn.log_softmax(self.apply_network(actor, for_actor(obs)))
            q = jnp.sum(jnp.exp(log_probs) * self._apply_critics(critics, for_critic(obs)).min(axis=0), axis=-1)
            entropy = -jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1)
        else:
            action, entropy = self._sample_tanh_gaussian(actor, for_actor(obs), noise)
            q = jnp.minimum(*self.q_values(critics, actions, obs, action))
        return q + jnp.exp(state.log_alpha) * entropy, entropy

    def _sample_tanh_gaussian(self, actor: Any, obs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Turn standard normal `noise` into tanh-Gaussian actions. Return them and their negative log densities."""
        mean, log_sd = jnp.split(self.apply_network(actor, obs), 2, axis=-1)
        log_sd = jnp.clip(log_sd, -10.0, 2.0)
        pre_tanh = mean + jnp.exp(log_sd) * noise
        log_jacobian = 2 * (jnp.log(2.0) - pre_tanh - jax.nn.softplus(-2 * pre_tanh))
        return jnp.tanh(pre_tanh), jnp.sum(0.5 * (noise**2 + jnp.log(2 * jnp.pi)) + log_sd + log_jacobian, axis=-1)

    def _apply_critics(self, critics: Any, x: jax.Array) -> jax.Array:
        """Map inputs [batch, inputs] to both critics' outputs [2, batch, outputs]."""
        return jnp.stack([self.apply_network(critic, x, self.layer_norm) for critic in critics])
