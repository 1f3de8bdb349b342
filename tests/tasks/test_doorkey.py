import jax
import jax.numpy as jnp
import numpy as np
import planted
import references

from farl_jax import load_task
from farl_jax.tasks.episodes import init_envs, step_envs


def starts():
    """One real environment for each of the 48 layouts."""
    found, env = {}, references.doorkey()
    for seed in range(2000):
        env.reset(seed=seed)
        world = env.unwrapped
        key = next(y for y in (1, 2, 3) if world.grid.get(1, y))
        door = next(y for y in (1, 2) if world.grid.get(2, y).type == "door")
        found.setdefault((int(world.agent_pos[1]), int(world.agent_dir), key, door), seed)
    return found


def layout(state):
    return np.stack([state.agent[:, 1], state.direction, state.key[:, 1], state.door_y], axis=1)


def test_resets_draw_minigrids_48_layouts_uniformly():
    worlds = init_envs(load_task("doorkey"), jax.random.split(jax.random.key(0), 9600), jnp.ones(9600, bool))
    drawn, counts = np.unique(layout(worlds.physics.state), axis=0, return_counts=True)
    assert set(map(tuple, drawn.tolist())) == set(starts()) and len(drawn) == 48
    assert counts.min() > 140 and counts.max() < 260


def test_matches_minigrid_step_for_step_from_every_start():
    task, seeds, repeats = load_task("doorkey"), starts(), 3
    keys = jax.random.split(jax.random.key(0), 2000)
    pool = init_envs(task, keys, jnp.ones(2000, bool))
    drawn = list(map(tuple, layout(pool.physics.state).tolist()))
    rows = np.array([drawn.index(start) for start in seeds] * repeats)
    worlds, keys = jax.tree.map(lambda x: x[rows], pool), keys[rows]
    envs = [references.doorkey() for _ in rows]
    first = [
        references.flat(env.reset(seed=seed)[0]) for env, seed in zip(envs, [*seeds.values()] * repeats, strict=True)
    ]
    np.testing.assert_array_equal(worlds.obs, first)

    step = jax.jit(lambda worlds, actions: step_envs(task, worlds, actions, keys, jnp.ones(len(rows), bool)))
    rng, running, successes, closed_seen = np.random.default_rng(0), set(range(len(rows))), 0, False
    while running:
        actions = rng.choice(7, len(rows), p=[0.15, 0.15, 0.28, 0.17, 0.05, 0.18, 0.02])
        worlds, ours, ended = jax.device_get(step(worlds, actions))
        for i in sorted(running):
            obs, reward, terminated, truncated, _ = envs[i].step(actions[i])
            np.testing.assert_array_equal(ours.next_obs[i], references.flat(obs))
            assert (ours.terminated[i], ended[i]) == (terminated, terminated or truncated)
            assert abs(ours.native_reward[i] - reward) < 1e-6
            assert ours.info["has_key"][i] == (envs[i].unwrapped.carrying is not None)
            closed_seen |= (obs["image"][..., 2] == 1).any()
            if ended[i]:
                running.remove(i)
                successes += terminated
                assert worlds.outcome[i] == terminated == worlds.milestones[i].all()
    assert successes > 20 and closed_seen


def test_available_access_shows_minigrids_whole_grid():
    task, env = load_task("doorkey", "available"), references.doorkey()
    worlds = init_envs(task, jax.random.split(jax.random.key(1), 1), jnp.ones(1, bool))
    env.reset(seed=starts()[tuple(layout(worlds.physics.state)[0].tolist())])
    fields = {field.name: field.read(np.asarray(worlds.obs[0])) for field in task.interface.fields}
    assert task.interface.size == 83 and set(task.interface.info) == {"has_key", "door_open", "success"}
    grid = np.stack([fields[name] for name in ("objects", "colours", "states")], axis=-1)
    np.testing.assert_array_equal(grid, env.unwrapped.grid.encode())
    np.testing.assert_array_equal(fields["position"], env.unwrapped.agent_pos)


def test_a_larger_grid_draws_minigrids_layouts_and_matches_its_steps(tmp_path):
    task, n = load_task(planted.long_doorkey(tmp_path)), 24
    keys, everyone = jax.random.split(jax.random.key(0), 4000), jnp.ones(4000, bool)
    drawn = jax.device_get(init_envs(task, keys, everyone))
    state = drawn.physics.state
    assert (set(state.wall_x), set(state.door_y)) == ({2, 3, 4, 5}, {1, 2, 3, 4, 5})
    for cell in (state.agent, state.key):
        assert set(cell[:, 1]) == set(range(1, 7)) and set(state.wall_x - cell[:, 0]) == {1, 2, 3, 4}
    assert (state.agent != state.key).any(axis=1).all()

    envs, rows = [references.doorkey(8) for _ in range(n)], []
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
        grid, world = env.unwrapped.grid.encode()[..., 0], env.unwrapped
        (key,), (door,) = np.argwhere(grid == 5), np.argwhere(grid == 4)
        rows.append((np.array(world.agent_pos), world.agent_dir, key, *door))
    placed = dict(
        zip(("agent", "direction", "key", "wall_x", "door_y"), map(jnp.array, zip(*rows, strict=True)), strict=True)
    )
    worlds = jax.tree.map(lambda x: x[:n], drawn)
    worlds = worlds._replace(physics=worlds.physics._replace(state=worlds.physics.state._replace(**placed)))
    step, rng = jax.jit(lambda w, a: step_envs(task, w, a, keys[:n], everyone[:n])), np.random.default_rng(0)
    running = set(range(n))
    while running:
        actions = rng.choice(6, n, p=[0.15, 0.15, 0.33, 0.17, 0.02, 0.18])
        worlds, ours, ended = jax.device_get(step(worlds, actions))
        for i in sorted(running):
            obs, _, terminated, truncated, _ = envs[i].step(actions[i])
            assert (ours.next_obs[i] == references.flat(obs)).all() and ended[i] == (terminated or truncated)
            running -= {i} if ended[i] else set()
    assert worlds.milestones[:, 1].any()
