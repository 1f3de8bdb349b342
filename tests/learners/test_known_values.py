"""Learners on the probe task, through the whole engine."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest

from farl_jax import PopulationTrainer, load_task
from farl_jax.designs.design import NATIVE_REWARD, RAW_OBSERVATION, Design, Lane
from farl_jax.learners import A2C, DDPG, DQN, PPO, SAC, TD3
from farl_jax.learners.normalization import normalize
from farl_jax.population.lane_data import build_population
from farl_jax.population.layout import EngineSettings
from farl_jax.population.mesh import to_host
from farl_jax.population.training import Training

QUICK = {"warmup": 2000, "tau": 0.1, "normalize_rewards": False}
LEARNERS = {
    "ppo": lambda gamma, i: PPO(gamma=gamma, gae_lambda=(0.95, 0.5)[i], learning_rate=3e-3, normalize_rewards=False),
    "a2c": lambda gamma, i: A2C(gamma=gamma, gae_lambda=(0.95, 0.5)[i], learning_rate_decay=1, normalize_rewards=False),
    # With almost no entropy bonus, soft values are the plain ones.
    "sac": lambda gamma, i: SAC(gamma=gamma, n_step=(1, 3)[i], initial_alpha=1e-5, **QUICK),
    "td3": lambda gamma, i: TD3(gamma=gamma, n_step=(1, 3)[i], **QUICK),
    "ddpg": lambda gamma, i: DDPG(gamma=gamma, n_step=(1, 3)[i], **QUICK),
    "dqn": lambda gamma, i: DQN(gamma=gamma, updates=8, n_step=(1, 3)[i], **QUICK),
}


@pytest.mark.parametrize(
    ("name", "space"),
    [
        *((name, "discrete") for name in ("ppo", "a2c", "sac", "dqn")),
        *((n, "box") for n in ("ppo", "sac", "td3", "ddpg")),
    ],
)
@pytest.mark.parametrize("batching", ["serial", "parallel"])
def test_values_and_best_action(checker, probe_tasks, name, space, batching):
    path, gammas, steps = probe_tasks[space], (0.8, 0.5), 40_000 if name in ("ppo", "a2c") else 6_000
    task = load_task(path)
    lanes = [Lane(Design(RAW_OBSERVATION, NATIVE_REWARD, LEARNERS[name](g, i)), i) for i, g in enumerate(gammas)]
    traced = functools.partial(checker(path).check, role="control")
    training = Training(build_population(task, lanes, steps, traced, settings=EngineSettings(batching)))
    layout = training.population.layout
    training.finish()
    carry = to_host(layout.mesh, len(lanes), training.state.groups[0])
    for i, gamma in enumerate(gammas):
        state, obs_statistics = jax.tree.map(lambda x, i=i: x[i], (carry.state, carry.obs_statistics))
        learner, obs = lanes[i].design.learner, normalize(obs_statistics, jnp.eye(4, layout.width))
        best = learner.greedy_action(state.actor, task.interface.actions, obs)
        if name in ("ppo", "a2c"):
            values = learner.value(state.critic, obs)
        elif name == "dqn":
            values = learner.q_values(state.actor["layers"], obs).max(axis=1)
        else:
            values = learner.q_values(state.critics, task.interface.actions, obs, best).mean(axis=0)
        # Were truncation taken for termination, the second value could not pass 1 + gamma + gamma ** 2.
        np.testing.assert_allclose(values[:3], [1, 1 / (1 - gamma), gamma], atol=0.08)
        assert best[probes.CHOICE] == 2 if space == "discrete" else abs(best[probes.CHOICE, 0] - 0.5) < 0.1


class Deterministic(PPO):
    """Reports how far the actions in its rollout are from those that it computes from the rollout's observations."""

    def act(self, actor, actions, obs, key):
        return self.greedy_action(actor, actions, obs)

    def update(self, state, actions, data, key, progress):
        again = self.greedy_action(state.actor, actions, data.obs.reshape(-1, data.obs.shape[-1]))
        return state, jnp.full(len(self.metric_names), jnp.abs(again - data.action.reshape(again.shape)).max())


def test_an_on_policy_learner_gets_its_rollout_as_the_policy_that_acted_saw_it():
    """Otherwise PPO's old log-probabilities, which it computes from that rollout, would be another policy's."""
    trainer = PopulationTrainer(probes.make(discrete=False), [lambda step: 0.0], learner=Deterministic())
    state = trainer.init()
    for samples in (512, 1024):
        state, _ = trainer.step(state)
        assert state.train.groups[0].obs_statistics.samples[0] == samples
        assert state.train.rollout.metrics.updates[0] == 1 and state.train.rollout.metrics.learner_metrics[0, 0] < 1e-7
