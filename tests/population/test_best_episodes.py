"""The training episodes that a lane keeps as evidence."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from farl_jax import load_task
from farl_jax.designs.design import RAW_OBSERVATION, Design, Lane
from farl_jax.learners import A2C
from farl_jax.population.best_episodes import KEPT, extent
from farl_jax.population.evaluation import EvaluationSpec
from farl_jax.population.layout import EngineSettings
from farl_jax.population.wave import Wave, train_wave
from farl_jax.programs.checker import Checker
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks import Discrete, Feedback, Field, Functions, Task
from farl_jax.tasks.rollouts import Stream, random_rollouts

HEADS = 6


@pytest.fixture(scope="module")
def trained():
    """An episode goes on while the action is 1, and succeeds after six in a row. The reward teaches to stop at once."""
    definition = Task(
        goal="",
        outcome="",
        horizon=HEADS,
        fields=(Field("heads", 0, ""),),
        actions=Discrete(("tails", "heads")),
        dynamics=Functions(lambda key: jnp.zeros(1), lambda state, action, key: state + action),
        observe=lambda state: state,
        feedback=lambda _, action, after: Feedback(0.0, action == 0, after[0] == HEADS, {"half": after[0] >= 3}),
        milestones={"half": ""},
    )
    task, reward = load_task(definition), "reward = lambda step: -step.action"
    lanes = [Lane(Design(RAW_OBSERVATION, reward, A2C(episode_limit=limit)), 0) for limit in (0, 4)]
    wave = Wave(lanes, 4096, EvaluationSpec(0, Stream.SELECTION, 4), settings=EngineSettings(keeps_best=True))
    with Checker.from_probe(task.interface, random_rollouts(task, 0, 16)) as checker:
        (group,) = train_wave(task, wave, checker.check)
    return group


def test_a_rare_success_of_early_training_is_kept_whole(trained):
    result, kept = trained.results[0], Episodes.from_rollouts(trained.best[0]).best_first()
    successes = round(sum(point.outcome * point.episodes for point in result.curve))
    assert result.score.mean == result.curve[-1].outcome == 0 < successes
    assert kept.outcome.sum() == min(KEPT, successes) and len(kept.outcome) == KEPT and kept.milestones.all()
    best = kept.first(0)
    assert (best.obs[:, 0].tolist(), best.next_obs[:, 0].tolist()) == ([0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 6])
    assert best.action.tolist() == [1] * HEADS


def test_a_lane_with_shortened_episodes_keeps_none(trained):
    assert list(trained.best) == [0] and trained.results[1].extent is None


def test_the_extent_grows_by_the_logarithm_of_the_range(trained):
    kept = trained.best[0]
    doubled = kept._replace(steps=jax.tree.map(lambda x: 2 * x, kept.steps))
    assert extent(kept) == trained.results[0].extent == pytest.approx(extent(doubled) - np.log(2), abs=1e-3)
