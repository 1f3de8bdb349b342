import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.learners import SAC
from farl_jax.learners.experience import Experience, advantages
from farl_jax.learners.moments import absorb, init_moments
from farl_jax.learners.networks import init_mlp


def test_advantages_bootstrap_at_truncation_but_not_at_termination():
    terminated, ended = jnp.array([False, False, False, True]), jnp.array([False, True, False, True])
    steps = Experience(None, None, jnp.array([1.0, 2.0, 3.0, 4.0]), None, terminated, ended, None)
    # The deltas are 1 + 5 - 1, 2 + 5 - 1, 3 + 5 - 1 and 4 - 1.
    result = advantages(steps, jnp.ones(4), jnp.full(4, 10.0), gamma=0.5, gae_lambda=0.5)
    np.testing.assert_allclose(result, [5 + 6 / 4, 6, 7 + 3 / 4, 3])


def test_running_moments_equal_those_of_all_the_valid_data():
    data = np.random.default_rng(0).normal(3, 2, (50, 2)).astype(np.float32)
    moments, valid = init_moments((2,)), np.arange(50) % 5 > 0
    for rows in (slice(0, 1), slice(1, 7), slice(7, 50)):
        moments = absorb(moments, data[rows], valid[rows])
    data = data[valid]
    np.testing.assert_allclose([moments.mean, moments.variance], [data.mean(axis=0), data.var(axis=0)], rtol=1e-5)


def test_padding_leaves_initial_weights_as_they_are():
    narrow, wide = (init_mlp(jax.random.key(0), (padded, 8, 2), 3, 1.0) for padded in (4, 32))
    np.testing.assert_array_equal(narrow[0]["w"], wide[0]["w"][:4])
    np.testing.assert_array_equal(narrow[1]["w"], wide[1]["w"])
    assert narrow[0]["w"][:3].all() and not wide[0]["w"][3:].any()


def test_the_squashed_gaussians_density_integrates_to_one():
    actor = [{"w": jnp.zeros((1, 2)), "b": jnp.array([0.5, -0.3])}]
    action, surprise = SAC()._squashed(actor, jnp.zeros((2001, 1)), jnp.linspace(-5, 5, 2001)[:, None])
    np.testing.assert_allclose(np.trapezoid(np.exp(-surprise), action[:, 0]), 1, atol=1e-3)
