"""The learner with which `practice` trains one adapter by PPO, while the backbone stays frozen."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from farl_jax.learners.actor_critic import ActorCriticState, Samples
from farl_jax.learners.distributions import log_prob_and_entropy, sample_action
from farl_jax.learners.experience import Experience
from farl_jax.learners.normalization import init_statistics
from farl_jax.learners.ppo import PPO
from farl_jax.learners.settings import Count, Fraction, NonNegative, static_field
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.policy import Adapter, FrozenBackbone, Output
from farl_jax.skills.practice_env import PracticeObservation
from farl_jax.tasks.interface import Actions

# These settings of PPO configure its own networks and episodes. They have no effect on an adapter, so `evolve`
# refuses them.
UNUSED_PPO_SETTINGS = ("initial_sd", "episode_limit", "normalize_observations", "hidden", "activation", "network")


class Prior(NamedTuple):
    """What one lane's training starts from.

    Attributes:
        frozen: The pretrained backbone.
        adapter: The adapter's parameters before this training.
        frames: The demonstrations to rehearse.
    """

    frozen: FrozenBackbone
    adapter: Adapter
    frames: Frames


class PracticeSettings(PPO):
    """The hyperparameters of `AdapterPPO`, which `budget.ppo` sets.

    Attributes:
        termination_coefficient: The weight of the termination head's binary cross-entropy.
        rehearsal: The weight of the loss on the pretraining's demonstrations, which is the actions' negative
            log-likelihood plus the termination loss. The paper has no such term.
        warmup: The share of a round's practice, at its start, in which only the value head learns.
    """

    gamma: Fraction = 0.95
    gae_lambda: Fraction = 0.9
    entropy_coefficient: NonNegative = 0.01
    termination_coefficient: NonNegative = 0.05
    rehearsal: NonNegative = 0.5
    warmup: Fraction = 0.05
    epochs: Count = 3
    envs: Count = static_field(32)
    rollout: Count = static_field(32)
    batch_size: Count = static_field(256)


class AdapterPPO(PracticeSettings):
    """PPO for an adapter. The loss is PPO's policy and value loss, plus a termination loss and a rehearsal loss.

    `prior` is the lane's `Prior`.
    """

    prior: Any = None

    def init(self, key: jax.Array, actions: Actions, obs: jax.Array) -> ActorCriticState:
        """Return the learner's first state. Its `actor` is the whole adapter, including the value head."""
        adapter = self.prior.adapter
        return ActorCriticState(adapter, None, self.optimiser.init(adapter), jnp.zeros(self.envs), init_statistics(()))

    def act(self, actor: Adapter, actions: Actions, obs: jax.Array, key: jax.Array) -> jax.Array:
        return sample_action(self._outputs(actor, obs).action, actor, actions, key)

    def update(
        self, state: ActorCriticState, actions: Actions, steps: Experience, key: jax.Array, progress: jax.Array
    ) -> tuple[ActorCriticState, jax.Array]:
        state, samples = self._prepare_samples(state, actions, steps)
        frames = self.prior.frames
        demo_rows = jax.random.randint(jax.random.fold_in(key, self.epochs), samples.valid.shape, 0, len(frames.obs))

        def loss(adapter: Adapter, data: tuple[Samples, jax.Array]) -> tuple[jax.Array, jax.Array]:
            (batch, rows), adapter = data, _freeze_all_but_value(progress < self.warmup, adapter)
            out = self._outputs(adapter, batch.obs)
            log_prob, entropy = log_prob_and_entropy(out.action, adapter, actions, batch.action)
            ppo_loss, metrics = self._clipped_loss(batch, log_prob, entropy, out.value)
            head_loss = self._termination_loss(out.done, PracticeObservation.of(batch.obs).solved)
            # A minibatch rehearses half as many demonstration frames as it has samples.
            rehearsal_loss = self._rehearsal_loss(adapter, actions, rows[: -(-len(rows) // 2)])
            return ppo_loss + head_loss + self.rehearsal * rehearsal_loss, metrics

        start = state.actor, state.opt_state
        adapter, opt_state, metrics = self._run_epochs(loss, start, (samples, demo_rows), key, progress)
        return state._replace(actor=adapter, opt_state=opt_state), metrics

    def _outputs(self, adapter: Adapter, vector: jax.Array) -> Output:
        """Run the policy on observations of `practice_env`, and keep only the outputs of the action that is due.

        The heads read the present observation, and the action comes from the one at which its chunk began.
        """
        frozen, seen = self.prior.frozen, PracticeObservation.of(vector)
        out = frozen(adapter, *frozen.inputs(seen.obs, seen.atomic, seen.wording))
        if out.action.shape[1] == 1:
            return out._replace(action=out.action[:, 0])
        chunks = frozen.forward(adapter["lora"], *frozen.inputs(seen.chunk_obs, seen.atomic, seen.wording))[0]
        return out._replace(action=chunks[jnp.arange(len(chunks)), seen.chunk_step])

    def _state_values(self, state: ActorCriticState, obs: jax.Array) -> jax.Array:
        return self._outputs(state.actor, obs).value

    def _log_prob_and_entropy(
        self, actor: Adapter, actions: Actions, obs: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return log_prob_and_entropy(self._outputs(actor, obs).action, actor, actions, action)

    def _rehearsal_loss(self, adapter: Adapter, actions: Actions, rows: jax.Array) -> jax.Array:
        frozen, demos = self.prior.frozen, jax.tree.map(lambda x: x[rows], self.prior.frames)
        out = frozen(adapter, *frozen.inputs(demos.obs, demos.atomic, rows))
        outputs, action = out.action.reshape(-1, actions.size), demos.action.reshape(-1, *actions.zero().shape)
        fixed_sd = {"log_sd": jax.lax.stop_gradient(adapter["log_sd"])}
        cloning_loss = -log_prob_and_entropy(outputs, fixed_sd, actions, action)[0].mean()
        return cloning_loss + self._termination_loss(out.done, demos.finished)

    def _termination_loss(self, done: jax.Array, label: jax.Array) -> jax.Array:
        return self.termination_coefficient * optax.sigmoid_binary_cross_entropy(done, label.astype(jnp.float32)).mean()


def _freeze_all_but_value(freeze: jax.Array, adapter: Adapter) -> Adapter:
    """Return the adapter with gradients stopped everywhere but in the value head, if `freeze` is true."""

    def gated(x: jax.Array) -> Any:
        return jnp.where(freeze, jax.lax.stop_gradient(x), x)

    return jax.tree.map(gated, adapter) | {"value": adapter["value"]}
