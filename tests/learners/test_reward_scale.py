"""The scale of a reward does not change what is learned."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest

from farl_jax import load_task
from farl_jax.designs.design import NATIVE_REWARD, RAW_OBSERVATION, Design, Lane
from farl_jax.learners import SAC, make_learner
from farl_jax.learners.normalization import init_reward_scale, reward_multiplier, update_reward_scale
from farl_jax.population.evaluation import EvaluationSpec
from farl_jax.population.policy import policy_function
from farl_jax.population.wave import Wave, train_wave
from farl_jax.tasks.rollouts import Stream

SCALES = (1e-8, 1.0, 1e8)


def multiplier_after(*batches):
    scale = init_reward_scale()
    for batch in batches:
        scale = update_reward_scale(scale, jnp.array([*batch, 1e9]), jnp.arange(len(batch) + 1) < len(batch))
    return float(reward_multiplier(scale))


@pytest.mark.parametrize("unit", SCALES)
def test_dense_rewards_get_a_root_mean_square_of_one_and_sparse_ones_at_most_ten(unit):
    assert multiplier_after([3 * unit, -3 * unit], [4 * unit, 4 * unit]) * unit == pytest.approx(12.5**-0.5, rel=1e-5)
    assert multiplier_after([0.0] * 999, [-2 * unit]) * unit == pytest.approx(5, rel=1e-5)


def test_rewards_that_are_all_zero_stay_zero():
    assert multiplier_after([0.0, 0.0]) * np.float32(0) == 0


def test_turning_the_scaling_off_is_stored_and_makes_another_design():
    designs = [Design("o", "r", SAC(normalize_rewards=on)) for on in (True, False)]
    assert designs[0].id != designs[1].id
    assert [Design.from_json(design.to_json()) for design in designs] == designs


@pytest.mark.parametrize("name", ["ppo", "a2c", "sac", "td3", "ddpg", "dqn"])
def test_rewards_of_any_scale_teach_the_best_action(checker, probe_tasks, name):
    space = "discrete" if name in ("a2c", "dqn") else "box"
    task, learner = load_task(probe_tasks[space]), make_learner(name)
    designs = [Design(RAW_OBSERVATION, NATIVE_REWARD, learner, {"native": scale}) for scale in SCALES]
    wave = Wave(
        [Lane(design, 0) for design in designs],
        6_000 if learner.replay else 40_000,
        EvaluationSpec(0, Stream.SELECTION, 1),
    )
    (trained,) = train_wave(task, wave, lambda source: checker(probe_tasks[space]).check(source, "control"))
    for row in range(len(SCALES)):
        lane_policy = jax.tree.map(lambda x, row=row: x[row], trained.policy)
        action = policy_function(task.interface, learner, None, lane_policy)(np.eye(4)[probes.CHOICE])
        assert action == 2 if space == "discrete" else abs(action[0] - 0.5) < 0.1
