import jax
import jax.numpy as jnp
import numpy as np
import pytest

from farl_jax.learners import PPO, SAC, ReplayBatch
from farl_jax.learners.actor_critic import Samples
from farl_jax.learners.experience import Experience, advantages
from farl_jax.learners.networks import init_mlp
from farl_jax.learners.normalization import init_statistics, update_statistics
from farl_jax.tasks import Box, Discrete


def test_advantages_bootstrap_at_truncation_but_not_at_termination():
    terminated, ended = jnp.array([False, False, False, True]), jnp.array([False, True, False, True])
    steps = Experience(None, None, jnp.array([1.0, 2.0, 3.0, 4.0]), None, terminated, ended, None)
    # The deltas are 1 + 5 - 1, 2 + 5 - 1, 3 + 5 - 1 and 4 - 1.
    result = advantages(steps, jnp.ones(4), jnp.full(4, 10.0), gamma=0.5, gae_lambda=0.5)
    np.testing.assert_allclose(result, [5 + 6 / 4, 6, 7 + 3 / 4, 3])


def test_running_moments_equal_those_of_all_the_valid_data():
    data = np.random.default_rng(0).normal(3, 2, (50, 2)).astype(np.float32)
    obs_statistics, valid = init_statistics((2,)), np.arange(50) % 5 > 0
    for rows in (slice(0, 1), slice(1, 7), slice(7, 50)):
        obs_statistics = update_statistics(obs_statistics, data[rows], valid[rows])
    data = data[valid]
    np.testing.assert_allclose(
        [obs_statistics.mean, obs_statistics.variance], [data.mean(axis=0), data.var(axis=0)], rtol=1e-5
    )


def test_padding_leaves_initial_weights_as_they_are():
    narrow, wide = (init_mlp(jax.random.key(0), (padded, 8, 2), 3, 1.0) for padded in (4, 32))
    np.testing.assert_array_equal(narrow[0]["w"], wide[0]["w"][:4])
    np.testing.assert_array_equal(narrow[1]["w"], wide[1]["w"])
    assert narrow[0]["w"][:3].all() and not wide[0]["w"][3:].any()


def test_the_squashed_gaussians_density_integrates_to_one():
    actor = [{"w": jnp.zeros((1, 2)), "b": jnp.array([0.5, -0.3])}]
    action, surprise = SAC()._sample_tanh_gaussian(actor, jnp.zeros((2001, 1)), jnp.linspace(-5, 5, 2001)[:, None])
    np.testing.assert_allclose(np.trapezoid(np.exp(-surprise), action[:, 0]), 1, atol=1e-3)


@pytest.mark.parametrize(
    ("ratios", "loss", "gradient", "clipped"),
    [
        ([1.1, 0.9], -(1.1 - 0.9) / 2, [-1.1 / 2, 0.9 / 2], 0),  # inside the range
        ([1.5, 0.5], -(1.2 - 0.8) / 2, [0, 0], 1),  # too far in the advantage's direction, which stops the gradient
        ([0.5, 1.5], -(0.5 - 1.5) / 2, [-0.5 / 2, 1.5 / 2], 1),  # too far against it, which keeps the gradient
    ],
)
def test_ppos_clipped_objective(ratios, loss, gradient, clipped):
    zeros = jnp.zeros(2)
    batch = Samples(None, None, zeros, jnp.array([7.0, 3.0]), zeros, jnp.ones(2, bool))  # normalised to 1 and -1
    objective = jax.value_and_grad(lambda log_prob: PPO()._clipped_loss(batch, log_prob, zeros, zeros), has_aux=True)
    (value, metrics), found = objective(jnp.log(jnp.array(ratios)))
    np.testing.assert_allclose([value, *found, metrics[-1]], [loss, *gradient, clipped], atol=1e-6)
    assert metrics[-2] == pytest.approx(np.mean(np.array(ratios) - 1 - np.log(ratios)), abs=1e-6)


@pytest.mark.parametrize(
    ("actions", "target", "direction"),
    [
        # The policy starts uniform over four actions, with an entropy of log 4.
        (Discrete(tuple("abcd")), {"target_entropy_share": 0.9}, -1),
        # With an SD of 0.01, each of the two actions starts with an entropy of log(0.01 * sqrt(2 pi e)) = -3.19.
        (Box(("a", "b")), {"target_entropy": -3.5}, -1),
        (Box(("a", "b")), {"target_entropy": -2.9}, 1),
    ],
)
def test_sacs_temperature_falls_above_the_entropy_target_and_rises_below_it(actions, target, direction):
    learner = SAC(
        initial_alpha=0.5, initial_sd=0.01, learning_rate=0.1, batch_size=512, updates=2, hidden=(4,), **target
    )
    key, obs, zeros = jax.random.key(0), jnp.zeros((2, 512, 3)), jnp.zeros((2, 512))
    batches = ReplayBatch(obs, actions.sample(key, (2, 512)), zeros, obs, zeros, zeros == 0)
    _, (*_, entropy, alpha) = jax.jit(
        lambda: learner.update(learner.init(key, actions, jnp.ones(3)), actions, batches, key, 0.0)
    )()
    assert entropy == pytest.approx(np.log(4) if isinstance(actions, Discrete) else -2 * 3.186, abs=0.15)
    assert alpha == pytest.approx(0.5 * np.exp(0.1 * direction), rel=1e-4)  # Adam's first step is the learning rate.


def test_rewards_are_divided_by_the_sd_of_the_discounted_return():
    def scaled(learner, factor):
        reward, ended = factor * jnp.array([[2.0], [2.0], [4.0], [2.0]]), jnp.array([[False], [True], [False], [False]])
        state = learner.init(jax.random.key(0), Discrete(("a", "b")), jnp.ones(1))
        return learner._scale_rewards(state, Experience(None, None, reward, None, ended, ended, ended | True))

    learner = PPO(gamma=0.5, envs=1, hidden=(1,))
    state, steps = scaled(learner, 1)
    # The returns are 2, 1 + 2, then 4 in a new episode, and 2 + 2.
    np.testing.assert_allclose(steps.reward[:, 0], np.array([2, 2, 4, 2]) / np.std([2, 3, 4, 4]), rtol=1e-5)
    np.testing.assert_allclose(scaled(learner, 1000)[1].reward, steps.reward, rtol=1e-5)
    assert state.running_return.tolist() == [4]
    assert scaled(learner.replace(normalize_rewards=False), 1)[1].reward[:, 0].tolist() == [2, 2, 4, 2]
