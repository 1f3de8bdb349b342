"""`door` and `hand` against trajectories of the reference environments, from scripts/record_references.py."""

import runpy
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import references

from farl_jax import load_task
from farl_jax.bundled import bundled
from farl_jax.tasks.episodes import init_envs, step_envs


def replayed(name, access="withheld"):
    """The recording, and our first observations, transitions and worlds under its actions, as [episode, time]."""
    task, keys, active = load_task(name, access, "native"), jax.random.split(jax.random.key(0), 3), jnp.ones(3, bool)
    recorded, physics = references.recorded_start(name, task)
    first = init_envs(task, keys, active)._replace(
        physics=physics, obs=jax.vmap(task.definition.observe)(physics.state)
    )

    def step(worlds, actions):
        after, transition, ended = step_envs(task, worlds, actions, keys, active)
        return after, (transition, after, ended)

    steps = jax.lax.scan(step, first, recorded["action"].swapaxes(0, 1))[1]
    return recorded, first.obs, *jax.tree.map(lambda x: np.swapaxes(x, 0, 1), steps)


@pytest.mark.parametrize("name", ["door", "hand"])
def test_native_physics_matches_the_reference_step_for_step(name):
    recorded, first, ours, worlds, ended = replayed(name)
    errors = np.abs(ours.next_obs - recorded["obs"]).max(), np.abs(ours.native_reward - recorded["reward"]).max()
    print(f"{name}: worst error {errors[0]:.2g} in observations, {errors[1]:.2g} in rewards")
    np.testing.assert_allclose(first, recorded["first"], atol=1e-6)
    np.testing.assert_allclose(ours.next_obs, recorded["obs"], atol=1e-6)
    np.testing.assert_allclose(ours.native_reward, recorded["reward"], atol=1e-5)
    np.testing.assert_array_equal(ours.info["success"], recorded["success"])
    assert ended[:, -1].all() and not ended[:, :-1].any() and not ours.terminated.any()
    # The scripted policy passes every milestone, and random actions fail.
    assert worlds.milestones[0, -1].all() and worlds.outcome[[0, 2], -1].tolist() == [1, 0]


def test_a_hand_milestone_needs_five_steps_in_a_row():
    recorded, _, ours, worlds, _ = replayed("hand", "available")
    palm, ball, target = np.split(ours.next_obs[0, :, 75:], 3, axis=1)
    np.testing.assert_allclose(np.hstack([palm - ball, palm - target]), recorded["obs"][0, :, 30:36], atol=1e-6)
    to_ball, to_go = np.linalg.norm(palm - ball, axis=1), np.linalg.norm(ball - target, axis=1)
    lifted = (ball[:, 2] > 0.04) & (to_ball < 0.12)
    for i, holds in enumerate([to_ball < 0.1, lifted, lifted & (to_go < 0.15), to_go < 0.1]):
        fifth = next(t for t in range(4, 200) if holds[t - 4 : t + 1].all())
        assert worlds.milestones[0, :, i].tolist() == [t >= fifth for t in range(200)]
    assert ours.next_obs.shape[-1] == 84 and (worlds.outcome == worlds.milestones[..., -1]).all()


def test_the_script_that_scores_hand_in_gymnasium_builds_our_84_values():
    script = runpy.run_path(str(Path(__file__).parents[2] / "experiments/hand_gymnasium.py"))
    env, task = gymnasium.make("gymnasium_robotics:AdroitHandRelocate-v1"), load_task("hand", "available", "native")
    env.reset(seed=0)
    data, active = env.unwrapped.data, jnp.ones(1, bool)
    start_with = runpy.run_path(str(bundled("envs") / "hand.py"))["start_with"]
    physics = task.simulator.place(
        jax.vmap(start_with)(data.body("Object").xpos[None, :2], data.site("target").xpos[None]), active
    )
    for action in np.random.default_rng(0).uniform(-1, 1, (3, 30)).astype(np.float32):
        theirs = script["with_further_fields"](env, env.step(action)[0])
        physics = task.simulator.step(physics, action[None], jax.random.key(0)[None], active)
    np.testing.assert_allclose(jax.vmap(task.definition.observe)(physics.state)[0], theirs, atol=1e-3)
