import jax.numpy as jnp
import numpy as np
import pytest

from farl_jax import load_task
from farl_jax.learners.normalization import init_statistics
from farl_jax.population.copying import _copies_choice, copies_its_input
from farl_jax.population.policy import Actor, Policy
from farl_jax.tasks.rollouts import random_rollouts


class Scripted:
    def __init__(self, act):
        self.greedy_action = lambda actor, actions, features: act(features)


@pytest.fixture(scope="module")
def world():
    task = load_task("gymnax:Pendulum-v1")
    return task.interface, random_rollouts(task, 0, 4)


def torque(obs):
    return jnp.clip(-obs[:, 1:2] - 0.2 * obs[:, 2:3], -1, 1)


def unchanged(output, obs, past):
    return output


@pytest.mark.parametrize(
    ("act", "transform", "copies"),
    [
        (lambda x: 0.9 * x[:, 3:], unchanged, True),
        (lambda x: 0.5 * x[:, 3:], unchanged, True),  # The feature is the torque in the task's units, up to 2.
        (lambda x: 0.05 * x[:, :1], lambda output, obs, past: output + torque(obs), True),
        (lambda x: x[:, :1], unchanged, False),  # The raw observation is no controller.
        (lambda x: x[:, :1] * x[:, 3:], unchanged, False),
        (lambda x: 0 * x[:, :1], unchanged, False),
    ],
)
def test_only_a_policy_that_repeats_a_computed_value_is_a_controller(world, act, transform, copies):
    interface, rollouts = world
    policy = Policy(np.zeros(1), init_statistics((4,)))
    actor = Actor(interface, Scripted(act), policy, lambda obs, past: jnp.hstack([obs, torque(obs)]), transform, 0)
    assert copies_its_input(actor, rollouts) == copies


def test_flags_that_name_the_actions_to_take_are_a_controller_even_if_two_are_on():
    rng = np.random.default_rng(0)
    action, steps = rng.integers(6, size=200), np.arange(200)
    flags = np.zeros((6, 200))
    flags[action, steps] = flags[rng.integers(6, size=200), steps] = 2
    inputs, computed = np.vstack([rng.normal(size=200), flags]), np.ones(7, bool)
    assert _copies_choice(action, inputs, computed, 6) is True
    assert not _copies_choice(rng.permutation(action), inputs, computed, 6)
    assert _copies_choice(0 * action, inputs, computed, 6) is False
    assert not _copies_choice(action, inputs, ~computed, 6)
