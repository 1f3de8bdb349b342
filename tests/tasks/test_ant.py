import jax
import jax.numpy as jnp
import numpy as np
import pytest
import references

from farl_jax import load_task
from farl_jax.tasks import Start
from farl_jax.tasks.episodes import diverged, init_envs, step_envs


def stepper(task, n):
    keys = jax.random.split(jax.random.key(0), n)
    step = jax.jit(lambda worlds, actions: step_envs(task, worlds, actions, keys, jnp.ones(n, bool)))
    return init_envs(task, keys, jnp.ones(n, bool)), step


def test_native_physics_matches_gymnasium_step_for_step():
    worlds, step = stepper(load_task("ant", physics="native"), 4)
    envs, origin = [references.ant() for _ in range(4)], np.array(worlds.physics.state.qpos[:, 0])
    for i, env in enumerate(envs):
        env.reset(seed=0)
        env.unwrapped.set_state(*(np.array(x[i], float) for x in worlds.physics.state[:2]))
        np.testing.assert_array_equal(worlds.obs[i], env.unwrapped._get_obs().astype(np.float32))
    rng, running, endings = np.random.default_rng(0), {0, 1, 2, 3}, set()
    while running:
        # Gentle actions last the whole episode; full ones throw the robot out of its healthy range.
        actions = (rng.uniform(-1, 1, (4, 8)) * [[0.2], [1], [1], [1]]).astype(np.float32)
        worlds, ours, ended = jax.device_get(step(worlds, actions))
        for i in sorted(running):
            obs, reward, terminated, truncated, info = envs[i].step(actions[i])
            np.testing.assert_array_equal(ours.next_obs[i], obs.astype(np.float32))
            assert (ours.terminated[i], ended[i]) == (terminated, terminated or truncated)
            assert ours.native_reward[i] == pytest.approx(reward, abs=1e-4)
            assert all(value[i] == pytest.approx(info[name], abs=1e-4) for name, value in ours.info.items())
            if ended[i]:
                running.remove(i)
                endings.add("terminated" if terminated else "truncated")
                assert worlds.outcome[i] == pytest.approx(envs[i].unwrapped.data.qpos[0] - origin[i], abs=1e-4)
    assert endings == {"terminated", "truncated"}


def test_resets_follow_gymnasiums_distribution():
    ours, env = np.asarray(stepper(load_task("ant", physics="native"), 1000)[0].obs), references.ant()
    theirs = np.array([env.reset(seed=seed)[0] for seed in range(1000)])
    np.testing.assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.15)


def test_a_world_that_mujoco_resets_counts_as_diverged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs the warning to a file here
    worlds, step = stepper(load_task("ant", physics="native"), 4)
    rows = np.array(worlds.physics.hidden.rows).view(np.float64)
    rows[1, 20] = 1e30  # a velocity
    hidden = worlds.physics.hidden._replace(rows=rows.view(np.uint32))
    after, _, _ = step(worlds._replace(physics=worlds.physics._replace(hidden=hidden)), np.zeros((4, 8)))
    assert diverged(after).tolist() == [False, True, False, False]


@pytest.mark.long
def test_mjx_is_within_the_stated_one_step_tolerance():
    """The tolerances are those of docs/tasks.md."""
    env, rng, rows = references.ant(), np.random.default_rng(0), []
    env.reset(seed=0)
    data = env.unwrapped.data
    for _ in range(256):
        before = (data.qpos.astype(np.float32), data.qvel.astype(np.float32), rng.uniform(-1, 1, 8).astype(np.float32))
        env.unwrapped.set_state(*before[:2])
        terminated = env.step(before[2])[2]
        rows.append((*before, data.qpos.copy(), data.qvel.copy()))
        if terminated:
            env.reset()
    qpos, qvel, actions, next_qpos, next_qvel = map(np.stack, zip(*rows, strict=True))
    simulator = load_task("ant", physics="mjx").simulator
    starts, active = Start({"qpos": qpos, "qvel": qvel}), np.ones(256, bool)
    after = jax.jit(lambda: simulator.step(simulator.place(starts, active), actions, None, None))().state
    position, velocity = (np.abs(a - b).max(axis=1) for a, b in ((after.qpos, next_qpos), (after.qvel, next_qvel)))
    print("median, 95th percentile, worst:", *(np.percentile(x, [50, 95, 100]) for x in (position, velocity)))
    assert np.all(np.percentile(position, [50, 95, 100]) < [1e-6, 1e-2, 3e-2])
    assert np.all(np.percentile(velocity, [50, 95, 100]) < [1e-5, 0.8, 2.0])
