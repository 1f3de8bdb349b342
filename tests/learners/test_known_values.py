"""Learners on the probe task, through the whole engine."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest

from farl_jax import load_task
from farl_jax.learners import A2C, DDPG, DQN, PPO, SAC, TD3
from farl_jax.learners.moments import standardize
from farl_jax.population.data import lay_out
from farl_jax.population.design import NATIVE_REWARD, RAW_OBSERVATION, Design, Lane
from farl_jax.population.layout import EngineSettings
from farl_jax.population.mesh import fetch
from farl_jax.population.training import Training

QUICK = {"warmup": 2000, "tau": 0.1}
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
    training = Training(lay_out(task, lanes, steps, traced, settings=EngineSettings(batching)))
    layout = training.population.layout
    training.finish()
    carry = fetch(layout.mesh, len(lanes), training.carry.groups[0])
    for i, gamma in enumerate(gammas):
        state, moments = jax.tree.map(lambda x, i=i: x[i], (carry.state, carry.moments))
        learner, obs = lanes[i].design.learner, standardize(moments, jnp.eye(4, layout.width))
        best = learner.mode(state.actor, task.interface.actions, obs)
        if name in ("ppo", "a2c"):
            values = learner.value(state.critic, obs)
        elif name == "dqn":
            values = learner.q_values(state.actor["layers"], obs).max(axis=1)
        else:
            values = learner.q_values(state.critics, task.interface.actions, obs, best).mean(axis=0)
        # Were truncation taken for termination, the second value could not pass 1 + gamma + gamma ** 2.
        np.testing.assert_allclose(values[:3], [1, 1 / (1 - gamma), gamma], atol=0.08)
        assert best[probes.CHOICE] == 2 if space == "discrete" else abs(best[probes.CHOICE, 0] - 0.5) < 0.1
