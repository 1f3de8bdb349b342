import functools
import runpy
import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from farl_jax import ProgramError, UserError, testing
from farl_jax.tasks import Discrete, Feedback, Field, Functions, Task

# Each step moves forward by 1 or 2, and an episode ends at 6. Only rewards may read `secret`.
WALK = Task(
    goal="Walk.",
    outcome="the distance",
    horizon=50,
    fields=(Field("x", 0, "the place"), Field("secret", 1, "a hidden number", reward_only=True)),
    actions=Discrete(("short", "long")),
    dynamics=Functions(lambda key: jnp.array([0.0, 7.0]), lambda state, action, key: state.at[0].add(1.0 + action)),
    observe=lambda state: state,
    feedback=lambda before, action, after: Feedback(after[0], after[0] >= 6, after[0]),
)
SOURCE = """
MEMORY = {"travelled": 0, "moved": False}

def observe(obs):
    return 2 * obs.vector + 1

def reward(step):
    return {"travelled": step.memory["travelled"], "secret": step.obs.secret, "_logged": 100}

def remember(step):
    return {"travelled": step.memory["travelled"] + step.next_obs.x - step.obs.x, "moved": True}
"""
PROGRAM = types.ModuleType("walker")
exec(SOURCE, vars(PROGRAM))


@functools.cache
def episodes():
    return testing.random_episodes(WALK, episodes=6)


def assert_right(result):
    """The distance in the episode memory is the place itself, since every episode starts at 0."""
    valid, x = np.asarray(episodes().valid), np.asarray(episodes().steps.obs[..., 0])
    assert not valid.all() and x[valid].max() >= 4
    np.testing.assert_array_equal(result.valid, valid)
    np.testing.assert_array_equal(result.terms["travelled"], x * valid)
    np.testing.assert_array_equal(result.terms["_logged"], 100 * valid)
    np.testing.assert_array_equal(result.reward, (x + 7) * valid)
    np.testing.assert_array_equal(result.memory["moved"], (x > 0) & valid)
    np.testing.assert_array_equal(result.features, ((2 * x + 1) * valid)[..., None])


class TestUnderChex(chex.TestCase):
    @chex.all_variants
    def test_a_program_runs_over_whole_episodes(self):
        assert_right(self.variant(functools.partial(testing.run_program, PROGRAM))(episodes()))


def test_a_file_and_its_globals_give_the_same_under_jit(tmp_path):
    (path := tmp_path / "walker.py").write_text(SOURCE)
    assert_right(jax.jit(lambda: testing.run_program(path, testing.random_episodes(WALK, episodes=6)))())
    assert_right(testing.run_program(runpy.run_path(str(path)), episodes()))


def test_one_function_is_a_program():
    def observe(obs):
        return -obs.vector

    valid, x = episodes().valid, episodes().steps.obs[..., 0]
    observed, rewarded = (testing.run_program(f, episodes()) for f in (observe, lambda step: 1.0))
    np.testing.assert_array_equal(observed.features[..., 0], -x * valid)
    assert observed.terms == {} and rewarded.features.shape == (*valid.shape, 1)
    np.testing.assert_array_equal(rewarded.reward.sum(axis=1), episodes().length)


def test_random_steps_advance_a_programs_memory():
    steps = testing.random_steps(WALK, episodes=6, program=PROGRAM)
    assert len(steps.t) == episodes().length.sum()
    np.testing.assert_array_equal(jax.jit(jax.vmap(PROGRAM.reward))(steps)["travelled"], steps.obs.x)
    assert (testing.random_steps(WALK, episodes=6, memory={"travelled": 3}).memory["travelled"] == 3).all()


def test_observe_does_not_see_reward_only_fields():
    step = testing.make_step(WALK, obs={"x": 2, "secret": 5})
    assert step.obs.secret == 5
    for obs in (testing.make_observation(WALK, {"x": 2, "secret": 5}), jax.jit(testing.policy_view)(step.obs)):
        assert jax.jit(PROGRAM.observe)(obs).tolist() == [5]
        with pytest.raises(AttributeError, match="for rewards only"):
            jax.jit(lambda obs: obs.secret)(obs)
    with pytest.raises(ProgramError, match="for rewards only"):
        testing.run_program({"observe": lambda obs: obs.secret[None]}, episodes())


def test_mistakes_are_named():
    seen = []
    with pytest.raises(ProgramError, match=r"in `seen`.*`MEMORY`"):
        testing.run_program(lambda step: seen.append(step.t) or 0.0, episodes())
    with pytest.raises(UserError, match="random_episodes"):
        testing.run_program(PROGRAM, WALK)
    with pytest.raises(UserError, match="not both"):
        testing.random_steps(WALK, program=PROGRAM, memory={})


def test_a_key_in_the_episode_memory_gives_new_noise_at_each_step():
    noisy = {
        "MEMORY": {"key": jax.random.PRNGKey(0)},
        "reward": lambda step: jax.random.normal(jax.random.fold_in(step.memory["key"], 0)),
        "remember": lambda step: {"key": jax.random.fold_in(step.memory["key"], 1)},
    }
    assert len(set(testing.run_program(noisy, episodes()).reward[0, :3].tolist())) == 3
