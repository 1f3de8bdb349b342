"""What is read from trajectories, on literal numbers."""

import numpy as np
import pytest

from farl_jax import load_task
from farl_jax.proposers.coordinates import contrasts, coordinate_name, responsive
from farl_jax.proposers.direction import reversed_terms
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Box, Interface

RNG = np.random.default_rng(0)
LENGTH, PROGRESS = RNG.integers(10, 200, 40), RNG.normal(size=40)


@pytest.mark.parametrize(
    ("paid", "outcome", "expected"),
    [
        ({"speed": PROGRESS, "alive": LENGTH}, PROGRESS, ()),
        ({"speed": -PROGRESS, "alive": LENGTH}, PROGRESS, ("speed",)),
        ({"speed": 3 * PROGRESS, "damping": -PROGRESS}, PROGRESS, ()),
        ({"effort": -LENGTH}, LENGTH / 200, ()),
        ({"speed": -PROGRESS[:15]}, PROGRESS[:15], ()),
    ],
)
def test_a_reward_is_reversed_when_its_return_goes_against_the_outcome(paid, outcome, expected):
    assert reversed_terms(paid, outcome, LENGTH[: len(outcome)]) == expected


def test_responsive_coordinates_are_those_that_actions_move():
    action, noise = RNG.uniform(-1, 1, (500, 1)), RNG.normal(size=(500, 1))
    change = np.hstack([noise, action + noise, 0 * noise, -action])
    episodes = Episodes(0 * change, action, change, np.array([500]), np.zeros(1), np.zeros((1, 0)))
    assert responsive(episodes, Interface(4, (), Box(("a",)), "withheld")) == [3, 1]


def test_contrasts_set_the_rare_good_episodes_against_the_rest():
    obs = np.zeros((16, 2))
    obs[[1, 3], 1] = 4
    episodes = Episodes(obs, obs, obs, np.full(8, 2), np.array([1, 1, 0, 0, 0, 0, 0, 0]), np.zeros((8, 0)))
    ((coordinate, summary, better, worse, _),) = contrasts(episodes, 5)
    assert (coordinate, summary, better, worse) == (1, "highest", 4, 0)


def test_a_coordinate_is_named_by_its_smallest_field():
    names = [coordinate_name(load_task("doorkey").interface, i) for i in (3, 81, 147)]
    assert names == ["objects[0, 1]", "carried", "direction"]
