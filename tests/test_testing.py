import runpy

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from farl_jax import UserError, testing
from farl_jax.bundled import bundled


def reward(step):
    return {"forward": step.next_obs.velocity[0], "effort": -0.5 * jnp.sum(step.action**2), "_height": step.obs[0]}


def test_a_reward_under_jit():
    step = testing.make_step("ant", obs={"height": 0.5}, action=0.5, next_obs={"velocity": [3.0, 0.0, 0.0]})
    assert jax.jit(reward)(step) == {"forward": 3.0, "effort": -1.0, "_height": 0.5}
    assert jax.jit(lambda step: testing.total(reward(step)))(step) == 2.0


def test_categories_actions_and_memory_by_name():
    step = testing.make_step("doorkey", obs={"ahead": "goal"}, action="forward", memory={"seen": True})
    assert jax.jit(lambda s: (s.obs.ahead, s.obs[78], s.action, s.memory["seen"]))(step) == (
        8,
        np.float32(0.8),
        2,
        True,
    )


def test_the_public_doorkey_reward_equals_the_native_one_on_real_steps():
    public = runpy.run_path(str(bundled("programs") / "doorkey/native.py"))["reward"]
    ours, native = (
        jax.jit(jax.vmap(public))(testing.random_steps("doorkey", episodes=32, access=access))["goal"]
        for access in ("withheld", "available")
    )
    assert native.max() > 0
    np.testing.assert_allclose(ours, native, atol=1e-6)


def test_mistakes_are_named():
    with pytest.raises(UserError, match="Did you mean velocity"):
        testing.make_step("ant", obs={"velocty": 1})
    with pytest.raises(UserError, match=r"velocity has shape \(3,\)"):
        testing.make_step("ant", obs={"velocity": [1, 2]})
    with pytest.raises(AttributeError, match="withheld"):
        jax.jit(lambda step: step.terminated)(testing.make_step("ant"))


class TestUnderChex(chex.TestCase):
    @chex.all_variants
    def test_a_step_passes_through_every_variant(self):
        step = testing.make_step("ant", action=0.5, next_obs={"velocity": [3.0, 0.0, 0.0]}, memory={"seen": True})
        assert self.variant(lambda step: testing.total(reward(step)) + step.memory["seen"])(step) == 3.0

    @chex.all_variants
    def test_a_batch_of_real_steps_does_too(self):
        steps = testing.random_steps("doorkey", episodes=1, access="available")
        found = self.variant(jax.vmap(lambda step: step.info["has_key"] == (step.next_obs.carried == 5)))(steps)
        assert found.shape == steps.t.shape and found.all()
