"""What every task promises, on each engine that it supports."""

import dataclasses
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import references

from farl_jax import load_task
from farl_jax.bundled import builtin_tasks, bundled
from farl_jax.programs.contract import as_step
from farl_jax.tasks.audit import audit
from farl_jax.tasks.dynamics import Start
from farl_jax.tasks.episodes import init_envs, step_envs
from farl_jax.tasks.rollouts import random_rollouts
from farl_jax.testing import total

ON_MUJOCO = [name for name in builtin_tasks() if name != "doorkey"]
# Each of these takes from ten seconds to minutes to compile.
SLOW = [
    *((name, "mjx") for name in ON_MUJOCO),
    *(("brax:hopper", pipeline) for pipeline in ("generalized", "spring", "positional", "mjx")),
    ("playground:CartpoleBalance", "mjx"),
    ("ant", "warp"),
]


@pytest.mark.parametrize(
    ("name", "physics"),
    [
        *((name, "native") for name in builtin_tasks()),
        ("gymnax:Pendulum-v1", "auto"),
        ("gymnasium:CartPole-v1", "auto"),
        *(pytest.param(*case, marks=pytest.mark.long) for case in SLOW),
    ],
)
def test_conformance(name, physics):
    if name.startswith("playground:"):
        pytest.importorskip("mujoco_playground")
    if physics == "warp":
        pytest.importorskip("warp")
    task = load_task(name, physics=physics)
    stated = dataclasses.replace(task.definition, horizon=min(12, task.definition.horizon))
    task = dataclasses.replace(task, definition=stated)
    probe = random_rollouts(task, 0, 4)
    steps, going_on = probe.steps, probe.valid[:, 1:]
    assert not [warning for warning in audit(task, probe) if "no signal at first" not in warning]
    assert steps.obs.dtype == steps.native_reward.dtype == np.float32 and steps.obs.shape[-1] == task.interface.size
    np.testing.assert_array_equal(steps.obs[:, 1:][going_on], steps.next_obs[:, :-1][going_on])
    assert not steps.terminated[:, :-1][going_on].any()
    assert (steps.terminated[np.arange(4), probe.length - 1] | (probe.length == stated.horizon)).all()
    assert probe.milestones.shape == (4, len(stated.milestones)) and stated.goal and stated.outcome
    assert all(field.doc for field in stated.fields) and len(set(stated.actions.names)) == stated.actions.size


# Bounds on the median and the worst error in qpos; docs/tasks.md has the measured ones.
TOLERANCES = {
    "cartpole": (1e-6, 1e-5),
    "quadcopter": (1e-6, 1e-5),
    "drawer": (1e-5, 1e-4),
    "track": (1e-5, 5e-2),
    "door": (1e-3, 0.1),
    "hand": (5e-3, 0.3),
    "reorient": (5e-3, 0.03),
    "go1": (1e-4, 0.01),
    "pick": (1e-3, 0.01),
}


@pytest.mark.long
@pytest.mark.parametrize("name", TOLERANCES)
def test_mjx_takes_nearly_the_same_step(name):
    """From 64 states of native episodes: the recorded ones where there are some, since those have the contacts."""
    native, mjx = (load_task(name, physics=physics) for physics in ("native", "mjx"))
    before, actions, after = native_steps(name, native)
    data = {key: getattr(before.state, key) for key in ("qpos", "qvel", "mocap_pos")}
    keys, active = jax.random.split(jax.random.key(0), 64), jnp.ones(64, bool)
    extra = (before.state.extra, before.state.pending) if native.definition.dynamics.delay else before.state.extra
    starts = Start(data, before.hidden.edits, extra)
    ours = jax.jit(lambda: mjx.simulator.step(mjx.simulator.place(starts, active), actions, keys, active))()
    errors = np.abs(ours.state.qpos - after.state.qpos).max(axis=1)
    print(f"\n{name}: median {np.median(errors):.2g}, worst {errors.max():.2g}")
    assert np.median(errors) < TOLERANCES[name][0] and errors.max() < TOLERANCES[name][1]


def native_steps(name, task):
    keys, active = jax.random.split(jax.random.key(1), 3), jnp.ones(3, bool)
    physics, actions = task.simulator.reset(keys, active), task.interface.actions.sample(keys[0], (22, 3))
    if name in ("door", "hand"):
        recorded, physics = references.recorded_start(name, task)
        actions = recorded["action"].swapaxes(0, 1)[:200]

    def step(physics, actions):
        after = task.simulator.step(physics, actions, keys, active)
        return after, (physics, actions, after)

    chosen = np.linspace(0, 3 * len(actions) - 1, 64).astype(int)
    return jax.tree.map(lambda x: x.reshape(3 * len(x), *x.shape[2:])[chosen], jax.lax.scan(step, physics, actions)[1])


@pytest.mark.long
@pytest.mark.parametrize("name", ["quadcopter", "track", "drawer", "reorient"])
def test_a_sparse_reward_pays_exactly_where_the_evaluator_scores_above_a_half(name):
    task, reward = load_task(name), runpy.run_path(str(bundled("programs") / name / "sparse.py"))["reward"]
    keys, active = jax.random.split(jax.random.key(0), 256), jnp.ones(256, bool)

    def step(worlds, key):
        after, transition, _ = step_envs(task, worlds, task.interface.actions.sample(key, (256,)), keys, active)
        actions = transition.action
        score = jax.vmap(task.definition.feedback)(worlds.physics.state, actions, after.physics.state).score
        return after, (score > 0.5, jax.vmap(lambda one: total(reward(as_step(task.interface, one, {}))))(transition))

    scored, paid = jax.lax.scan(step, init_envs(task, keys, active), jax.random.split(jax.random.key(1), 100))[1]
    assert scored.any() and (scored == paid).all()
