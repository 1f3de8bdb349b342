"""Novelty and the relay: their rules on literal numbers, and both inside the jitted step."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import planted
import pytest

from farl_jax import load_task
from farl_jax.designs.design import RAW_OBSERVATION, Design, Exploration, Lane, Novelty, Relay
from farl_jax.learners import A2C, DQN
from farl_jax.learners.normalization import init_statistics
from farl_jax.population.evaluation import EvaluationSpec
from farl_jax.population.lane_data import build_population
from farl_jax.population.layout import EngineSettings
from farl_jax.population.mesh import to_host
from farl_jax.population.novelty import CELLS, count_visits, novelty_data
from farl_jax.population.planning import plan_populations
from farl_jax.population.policy import Policy
from farl_jax.population.relay import RelayControl, assistance_probability, pass_control
from farl_jax.population.training import Training
from farl_jax.population.wave import Wave, train_wave
from farl_jax.tasks.rollouts import Stream


def test_assistance_fades_from_a_half_to_nothing_at_four_fifths():
    assert assistance_probability(jnp.array([0, 0.4, 0.8, 1])).tolist() == pytest.approx([0.5, 0.25, 0, 0])


@pytest.mark.parametrize(
    ("attempt", "ready", "ended", "t", "chance", "expected"),
    [  # the next attempt, whether assisted, ended, handed over; the horizon is 100 and the draw 0.2
        (1, False, False, 10, 0.5, (1, True, False, False)),
        (2, True, False, 75, 0.5, (0, True, False, True)),
        (1, False, False, 75, 0.1, (2, True, True, False)),  # no later handoff would leave a quarter
        (2, True, True, 10, 0.1, (3, True, True, False)),
        (3, False, True, 10, 0.5, (0, False, True, False)),
        (1, False, True, 10, 0.0, (0, False, True, False)),  # the tail of training
        (0, True, False, 90, 0.5, (0, True, False, False)),
        (0, False, True, 90, 0.3, (1, True, True, False)),
        (0, False, True, 90, 0.1, (0, False, True, False)),
    ],
)
def test_who_acts_next(attempt, ready, ended, t, chance, expected):
    given = map(jnp.array, (ready, ended, t, 100, chance, 0.2))
    control, ended, handoff = pass_control(RelayControl(jnp.array(attempt), jnp.array(True)), *given)
    assert (*control, ended, handoff) == expected


def test_the_bonus_falls_with_counted_visits_to_its_own_coordinates():
    data, visits = novelty_data(Novelty(2.0, (1,), (0.5,))), jnp.zeros(CELLS, int)
    obs = jnp.array([[0, 1.0], [7, 1], [8, 1], [9, 1], [5, 1], [0, 300], [0, 303]])
    visits, bonus = count_visits(data, visits, obs, jnp.arange(7) != 4)
    assert bonus.tolist() == [1, 1, 1, 1, 1, 2, 2] and visits.sum() == 6


LENGTH, STEPS = 6, 4096
ARRIVAL = "def reward(step):\n    return {'end': step.next_obs.cell == 6}"
PLACE = "observe = lambda obs: obs.place"
READY = "reward = lambda step: step.next_obs.cell >= %d"


def walker():
    """A source that knows the way, as a network without hidden layers."""
    layer = {"w": 50 * np.eye(5, dtype=np.float32)[np.arange(16) % 3], "b": np.zeros(5, np.float32)}
    return Policy({"layers": [layer]}, jax.device_get(init_statistics((16,))))


@pytest.fixture(params=["serial", "parallel"])
def engine(request):
    return EngineSettings(request.param)


@pytest.fixture(scope="module")
def setting(tmp_path_factory, checker):
    path = planted.corridor_file(tmp_path_factory.mktemp("task"), f"{LENGTH}, False")
    plain = Design(RAW_OBSERVATION, ARRIVAL, DQN(hidden=(16,), warmup=100))
    designs = [
        plain,
        dataclasses.replace(plain, relay=Relay("gate", READY % 4, "walker", PLACE, A2C())),
        dataclasses.replace(plain, relay=Relay("gate", READY % 99, "walker", PLACE, A2C())),
        dataclasses.replace(plain, exploration=Exploration("novelty", Novelty(1.0, (0,), (0.5,)))),
    ]
    return load_task(path), [Lane(design, 0) for design in designs], checker(path).check


def test_the_sources_steps_are_counted_but_are_not_the_learners(setting, engine):
    task, lanes, traced = setting
    assert [part.members for part in plan_populations(task, lanes, STEPS, traced, engine)] == [[0, 1, 2, 3]]
    training = Training(build_population(task, lanes, STEPS, traced, {"walker": walker()}, engine))
    layout = training.population.layout
    training.finish()
    replay = jax.tree.map(lambda x: x[:, : STEPS // 8], to_host(layout.mesh, 4, training.state.groups[0].replay))
    samples, curves = (
        [policy.obs_statistics.samples for policy in training.policies],
        list(map(training.curve, range(4))),
    )
    for i, curve in enumerate(curves):
        source_steps = sum(point.source_steps for point in curve)
        assert curve[-1].steps == STEPS and replay.valid[i].sum() == samples[i] == STEPS - source_steps
        assert (source_steps > 0) == (i in (1, 2)) and curve[-1].source_steps == 0
    # The walker takes four steps to each handoff. Without one it walks to the end, three times a reset.
    assert sum(point.source_steps - 4 * point.handoffs for point in curves[1]) == 0
    assert replay.obs[1, ..., 0][~replay.valid[1]].max() == 3
    assert not any(point.handoffs for point in curves[2])
    assert (~replay.valid[2, : 3 * LENGTH]).all(axis=0).any() and not (~replay.valid[2, : 3 * LENGTH + 1]).all(
        axis=0
    ).any()
    assert replay.reward[2, :20].sum() > 0 == (curves[2][0].outcome or 0)  # curves show unassisted episodes


def test_aids_change_their_own_lanes_alone_and_never_the_evaluation(setting, engine):
    task, lanes, traced = setting
    evaluation = EvaluationSpec(0, Stream.SELECTION, 2)
    (among,) = train_wave(task, Wave(lanes, STEPS, evaluation, {"walker": walker()}, settings=engine), traced)
    (alone,) = train_wave(task, Wave(lanes[:1], STEPS, evaluation, settings=engine), traced)
    first, weights = alone.policy.actor["layers"][0]["w"][0], among.policy.actor["layers"][0]["w"]
    distances = np.abs(weights - first[None]).max(axis=(1, 2))
    assert distances[0] < 1e-3 < 1e-2 < distances[1:].min()
    assert among.results[3].curve[0].episode_return == 0  # the bonus is no part of the logged return
    untrained = next(
        train_wave(task, Wave(lanes, 32, evaluation, {"walker": walker()}, settings=engine), traced)
    ).results[2]
    assert untrained.source_steps > 0 == untrained.score.mean
