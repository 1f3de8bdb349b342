import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from farl_jax.learners import A2C, DDPG, DQN, PPO, SAC, TD3, with_network_size
from farl_jax.learners.experience import Experience, ReplayBatch
from farl_jax.tasks import Box, Discrete


@pytest.mark.parametrize(
    ("learner", "profile", "steps", "changes"),
    [
        (PPO(), "native", 10**5, {}),
        (PPO(), "entropy", 10**5, {"entropy_coefficient": 0.005}),
        (PPO(), "coverage", 10**5, {"entropy_coefficient": 0.01}),
        (PPO(entropy_coefficient=0.03), "coverage", 10**5, {}),
        (A2C(), "coverage", 10**5, {}),
        (SAC(), "entropy", 10**5, {"initial_alpha": 0.1}),
        (SAC(), "coverage", 10**5, {"initial_alpha": 0.2, "warmup": 25_000}),
        (DQN(), "coverage", 2000, {"warmup": 1000}),
        (TD3(), "long_warmup", 10**5, {"warmup": 20_000}),
        (DDPG(), "long_warmup", 10**4, {"warmup": 5000}),
        (DQN(), "long_warmup", 10**5, {}),
        (SAC(), "long_warmup", 4000, {"warmup": 1000}),
        (SAC(warmup=3999), "native", 4000, {}),
    ],
)
def test_the_profiles_of_table_a9(learner, profile, steps, changes):
    assert learner.with_profile(profile, steps) == dataclasses.replace(learner, **changes)


def test_networks():
    sizes = [with_network_size(PPO(hidden=(64, 32)), name).hidden for name in ("default", "wide", "narrow", "deep")]
    assert sizes == [(64, 32), (128, 64), (32, 16), (64, 32, 32)]


SMALL = {"hidden": (8,), "envs": 2, "rollout": 8}


@pytest.mark.parametrize(
    "learner",
    [PPO(batch_size=8, **SMALL), A2C(**SMALL), *(kind(updates=8, batch_size=2, **SMALL) for kind in (SAC, TD3, DQN))],
    ids=lambda learner: learner.name,
)
def test_nothing_is_learned_from_steps_that_are_not_valid(learner):
    space, key = Discrete(("a", "b")) if learner.name == "dqn" else Box(("a",)), jax.random.key(0)
    opening, never = jnp.arange(8)[:, None] < jnp.array([[3, 5]]), jnp.zeros((8, 2), bool)

    @jax.jit
    def trained(shift, valid):
        obs, moved = jax.random.normal(key, (8, 2, 3)), shift * opening
        steps = (obs + moved[..., None], space.sample(key, (8, 2)), obs[..., 0] + moved, -obs + moved[..., None])
        data = ReplayBatch(*steps, 0.9 + moved, valid) if learner.replay else Experience(*steps, never, never, valid)
        state, _ = learner.update(learner.init(key, space, jnp.ones(3)), space, data, key, 0.5)
        return jnp.concatenate([jnp.ravel(x) for x in jax.tree.leaves(state)])

    np.testing.assert_array_equal(trained(0.0, ~opening), trained(5.0, ~opening))
    assert np.abs(trained(0.0, ~never) - trained(5.0, ~never)).max() > 1e-3
