"""Learners on the probe task, through the whole engine."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest

from farl_jax import load_task
from farl_jax.learners import PPO, SAC
from farl_jax.learners.moments import standardize
from farl_jax.population.design import NATIVE_REWARD, RAW_OBSERVATION, Design, Lane
from farl_jax.population.layout import lay_out
from farl_jax.population.training import fit

LEARNERS = {
    "ppo": lambda gamma, i: PPO(gamma=gamma, gae_lambda=(0.95, 0.5)[i], learning_rate=3e-3, normalize_rewards=False),
    # With almost no entropy bonus, soft values are the plain ones.
    "sac": lambda gamma, i: SAC(gamma=gamma, n_step=(1, 3)[i], initial_alpha=1e-5, warmup=2000, tau=0.1),
}


@pytest.mark.parametrize("discrete", [True, False], ids=["discrete", "box"])
@pytest.mark.parametrize("name", LEARNERS)
def test_values_and_best_action(checker, tmp_path, name, discrete):
    path, gammas, steps = probes.task_file(tmp_path, discrete), (0.8, 0.5), {"ppo": 40_000, "sac": 6_000}[name]
    task = load_task(path)
    lanes = [Lane(Design(RAW_OBSERVATION, NATIVE_REWARD, LEARNERS[name](g, i)), i) for i, g in enumerate(gammas)]
    layout, data = lay_out(task, lanes, steps, lambda source: checker(path).check(source, "control"))
    carry, _ = fit(layout, data, lanes, steps, lambda *_: None)
    for i, gamma in enumerate(gammas):
        state, moments = jax.tree.map(lambda x, i=i: x[i], (carry.state, carry.moments))
        learner, obs = lanes[i].design.learner, standardize(moments, jnp.eye(4, layout.width))
        best = learner.mode(state.actor, task.interface.actions, obs)
        if name == "ppo":
            values = learner.value(state.critic, obs)
        else:
            values = learner.q_values(state.critics, task.interface.actions, obs, best).mean(axis=0)
        # Were truncation taken for termination, the second value could not pass 1 + gamma + gamma ** 2.
        np.testing.assert_allclose(values[:3], [1, 1 / (1 - gamma), gamma], atol=0.08)
        assert best[probes.CHOICE] == 2 if discrete else abs(best[probes.CHOICE, 0] - 0.5) < 0.1
