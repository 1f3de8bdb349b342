"""`recency` biases an off-policy learner's batches towards its newest transitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from farl_jax.designs.design import Design
from farl_jax.errors import UserError
from farl_jax.learners import SAC, make_learner
from farl_jax.learners.experience import zero_batches, zero_experience
from farl_jax.population.lane_data import GroupData
from farl_jax.population.learning import sample_replay
from farl_jax.tasks import Box

ROWS, DRAWS = 64, 20_000


def sampled_ages(recency, written):
    """Return the age in steps of each transition that the engine draws for a lane that has taken `written` steps."""
    actions, learner = Box(("push",)), SAC(recency=recency, envs=1, rollout=1)
    ages = (written - 1 - jnp.arange(ROWS)) % ROWS
    replay = zero_experience(actions, 1, (1, ROWS, 1))._replace(obs=ages.reshape(1, ROWS, 1, 1).astype(float))
    newest = zero_experience(actions, 1, (1, 1, 1))
    group = GroupData(learner=jax.tree.map(lambda x: jnp.array([x]), learner), row=jnp.array([0]), width=jnp.array([1]))
    keys = jax.random.key_data(jax.random.split(jax.random.key(0), (1, 2)))
    _, batches = jax.jit(sample_replay.function)(
        replay, zero_batches(actions, 1, (1, 1, DRAWS)), group, newest, jnp.array([written]), keys
    )
    return np.ravel(batches.obs)


@pytest.mark.parametrize(
    ("recency", "written", "newest_rows"), [(0.0, 100, 32), (1.0, 100, 16), (2.0, 100, 8), (1.0, 40, 10)]
)
def test_half_of_a_batch_comes_from_the_newest_rows_and_every_filled_row_is_drawn(recency, written, newest_rows):
    ages = sampled_ages(recency, written)
    assert np.mean(ages < newest_rows) == pytest.approx(0.5, abs=0.012)
    assert set(ages) == set(range(min(written, ROWS)))


def test_recency_is_stored_only_if_it_is_set():
    designs = [Design("o", "r", learner) for learner in (SAC(), SAC(recency=1.0))]
    assert ["recency" in design.learner.hyperparameters() for design in designs] == [False, True]
    assert [Design.from_json(design.to_json()) for design in designs] == designs


@pytest.mark.parametrize("recency", [-0.5, 5, float("nan")])
def test_a_recency_out_of_range_is_refused(recency):
    with pytest.raises(UserError, match="recency"):
        make_learner("sac", {"recency": recency})
