import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import farl_jax
from farl_jax import load_task
from farl_jax.tasks.adapters.naming import named_fields
from farl_jax.tasks.episodes import diverged, init_envs, step_envs
from farl_jax.tasks.rollouts import Stream, numbered_keys, random_rollouts, stream_key


def names(task):
    return [field.name for field in task.interface.fields]


def test_values_take_the_names_of_the_quantities_that_they_match():
    angle, speed, place, other = np.split(np.random.default_rng(0).normal(size=(50, 7)), [1, 2, 5], axis=1)
    obs = np.hstack([np.cos(angle), speed.clip(-1.5, 1.5), place[:, 2:], place, other, np.zeros((50, 1))])
    named = {"angle": ("a", angle), "speed": ("s", speed), "place": ("p", place), "still": ("", np.zeros(50))}
    assert [(field.name, field.index, field.doc) for field in named_fields(obs, named)] == [
        ("cos_angle", 0, "cos of: a"),
        ("speed", 1, "s, clipped"),
        ("place_z", 2, "p: z"),
        ("place", [3, 4, 5], "p"),
        ("values_6", [6, 7, 8], "not named by the environment"),
    ]


def test_a_gymnasium_task_replays_in_the_environment_itself():
    task, env = load_task("gymnasium:InvertedPendulum-v5", "available"), gymnasium.make("InvertedPendulum-v5")
    assert names(task) == ["slider_offset", "hinge_angle", "slider_velocity", "hinge_velocity"]
    assert (task.physics, task.definition.horizon, task.interface.actions.high) == ("host", 1000, (3.0,))
    probe = random_rollouts(task, 0, 3)
    for i, key in enumerate(numbered_keys(stream_key(0, Stream.PROBE), 3)):
        ours = jax.tree.map(lambda x, i=i: x[i, : probe.length[i]], probe.steps)
        np.testing.assert_allclose(
            ours.obs[0], env.reset(seed=int(jax.random.bits(key, (), jnp.uint32)) % 2**31)[0], atol=1e-7
        )
        obs, rewards, terminated, _, infos = zip(*map(env.step, ours.action), strict=True)
        np.testing.assert_allclose(ours.next_obs, obs, atol=1e-6)
        assert (ours.terminated.tolist(), probe.outcome[i]) == (list(terminated), sum(rewards)) and terminated[-1]
        assert ours.info["reward_survive"].tolist() == [info["reward_survive"] for info in infos]


def test_a_world_whose_environment_was_taken_fails_and_does_not_go_on_in_another_episode():
    task, keys, active = load_task("gymnasium:CartPole-v1"), jax.random.split(jax.random.key(0), 2), jnp.ones(2, bool)
    worlds = init_envs(task, keys, active)
    init_envs(task, keys, jnp.array([False, True]))
    with pytest.warns(UserWarning, match="another batch"):
        assert diverged(step_envs(task, worlds, jnp.zeros(2, int), keys, active)[0]).tolist() == [False, True]


def test_a_gymnax_task_keeps_the_true_last_state_and_the_limit():
    task, (_, params) = load_task("gymnax:CartPole-v1"), gymnax.make("CartPole-v1")
    assert (names(task), task.definition.horizon) == (["x", "x_dot", "theta", "theta_dot"], 500)
    probe = random_rollouts(task, 0, 4)
    last = probe.steps.next_obs[np.arange(4), probe.length - 1]
    assert (np.abs(last[:, 2]) > params.theta_threshold_radians).all() and (probe.outcome == probe.length).all()
    assert not task.fully_withheld and "CartPole" not in task.definition.goal


def test_a_goal_and_an_evaluator_replace_the_defaults_in_a_run_on_the_host(tmp_path):
    (tmp_path / "right.py").write_text(
        "from farl_jax.tasks import Evaluator\n"
        "evaluator = Evaluator('pushes to the right', lambda step: step.action == 1, ends=lambda step: True)\n"
    )
    (tmp_path / "r.py").write_text("reward = lambda step: step.action")
    keys = {"task": "gymnasium:CartPole-v1", "reward": tmp_path / "r.py", "steps": 3072, "out": tmp_path / "run"}
    result = farl_jax.train(**keys, goal="Push right, d'accord?", evaluator=tmp_path / "right.py")
    assert (result.outcome["mean"], result.fully_withheld) == (1, True)
    assert farl_jax.load_policy(result.out)(np.zeros(4)) == 1
    with pytest.raises(farl_jax.UserError, match="holds a run with goal=Push right"):
        farl_jax.train(**keys)


@pytest.mark.long
def test_128_brax_lanes_train_in_one_step_with_no_host_callback(tmp_path, compiles, monkeypatch):
    for name in ("jax.pure_callback", "jax.experimental.io_callback"):
        monkeypatch.setattr(name, None)
    result = farl_jax.train(task="brax:inverted_pendulum", seeds=128, steps=30_000, episodes=1, out=tmp_path)
    print(
        f"mean {result.outcome['mean']:.0f}, lanes at 900: {sum(s >= 900 for s in result.outcome['seeds'])}",
        result.cost,
    )
    assert compiles.count("jit(simulate)") == 1 and result.outcome["mean"] >= 900
    assert names(load_task("brax:inverted_pendulum"))[:2] == ["slider_offset", "hinge_angle"]
