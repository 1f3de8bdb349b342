"""What is read from trajectories, on literal numbers."""

from types import SimpleNamespace

import numpy as np
import pytest

from farl_jax import load_task
from farl_jax.proposers.builtin.analysis import Approach
from farl_jax.proposers.builtin.relations import chains, without_delayed_copies
from farl_jax.proposers.builtin.rewards import chain_terms
from farl_jax.proposers.builtin.signals import Signal
from farl_jax.proposers.coordinates import contrasts, coordinate_name, responsive
from farl_jax.proposers.direction import reversed_terms
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Box, Field, Interface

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


def test_chains_run_from_the_driven_point_over_the_moved_one_to_the_fixed_one():
    rng, names = np.random.default_rng(0), ["place", "mover", "thing", "echo"]
    interface = Interface(
        12, tuple(Field(n, range(3 * i, 3 * i + 3), "") for i, n in enumerate(names)), Box(("a",)), "withheld"
    )
    mover, thing = rng.normal(size=(52, 3)).cumsum(axis=0), np.full((51, 3), 2.0)

    def found():
        vectors = np.hstack([np.ones((51, 3)), mover[1:], thing, mover[:-1]])
        episodes = Episodes(vectors[:-1], np.zeros((50, 1)), vectors[1:], np.array([50]), np.zeros(1), np.zeros((1, 0)))
        return [(a.name, b.name) for a, b in chains(without_delayed_copies(interface, episodes), episodes, episodes)]

    assert found() == [("mover_to_place", "place_to_thing"), ("mover_to_thing", "thing_to_place")]
    thing[40:] += 1
    assert found() == [("mover_to_thing", "thing_to_place")]


def test_chains_are_found_where_the_fields_are_offsets_between_points():
    mover, thing, place = np.linspace([3, 0, 0], [0, 0, 0], 51), np.zeros((51, 3)), np.array([0, 2, 0])
    thing[48:] += 0.1
    fields = tuple(Field(n, range(3 * i, 3 * i + 3), "") for i, n in enumerate(["a", "b", "c"]))
    vectors = np.hstack([mover - thing, mover - place, thing - place])
    episodes = Episodes(vectors[:-1], np.zeros((50, 1)), vectors[1:], np.array([50]), np.zeros(1), np.zeros((1, 0)))
    ((reach, carry),) = chains(Interface(9, fields, Box(("a",)), "withheld"), episodes, episodes)
    assert np.allclose(reach.read(vectors), np.linalg.norm(mover - thing, axis=1))
    assert np.allclose(carry.read(vectors), np.linalg.norm(thing - place, axis=1))


@pytest.mark.parametrize(
    ("changes", "ends_early", "first", "heavy"),
    [
        ([0, 0], False, "reach", True),
        ([-1, 1], False, "reach", True),
        ([-3, 0], False, "reach", True),
        ([-1, 3], False, "near", False),
        ([-1, 3], True, "reach", False),
    ],
)
def test_a_chain_never_teaches_to_avoid_a_thing_that_touching_knocks_away(changes, ends_early, first, heavy):
    chain = Approach(*(Signal(name, name, np.array(changes, float)) for name in ("reach", "near", "carry")))
    analysis = SimpleNamespace(chains=[chain], ends_early=ends_early, spread=lambda signal: 1.0)
    lead, carry = chain_terms(analysis, np.random.default_rng(0))
    assert (lead.name, lead.weight > 0, -carry.weight > abs(lead.weight)) == (first, first == "near", heavy)
