"""MuJoCo Playground's robots, and our tasks that restate some of them. All but the naming need the `long` extra."""

import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from farl_jax import load_task
from farl_jax.tasks import Field, Start, menagerie
from farl_jax.tasks.adapters.naming import UNNAMED
from farl_jax.tasks.adapters.robot_naming import robot_fields
from farl_jax.tasks.rollouts import random_rollouts
from farl_jax.tasks.sources import digest_of

KEYS, ACTIVE = jax.random.split(jax.random.key(0), 4), jnp.ones(4, bool)


def test_blocks_are_named_under_noise_and_offsets_and_the_exact_fields_keep_their_names():
    rng = np.random.default_rng(0)
    spin, joints, other, unknown = rng.normal(size=(4, 96, 3))
    down = spin[::-1] * [1, 1, 0.001]  # Its last entry is lost in the noise.
    named = {name: ("words", x) for name, x in {"other": other, "spin": spin, "joints": joints, "down": down}.items()}
    seen = np.hstack([down + 0.05 * rng.normal(size=(96, 3)), joints - [0.1, 0.9, -1.8], spin])
    exact = (Field("values_0", range(6), UNNAMED), Field("gyro", range(6, 9), "words"))
    fields = robot_fields(seen, np.hstack([unknown, down]), named, exact)
    assert [(field.name, field.index[0], field.reward_only) for field in fields] == [
        *(("values_0", 0, False), ("noisy_down", 0, False), ("joints_change", 3, False), ("gyro", 6, False)),
        *(("values_9", 9, True), ("down", 12, True)),
    ]
    assert fields[0].doc == "includes noisy_down, joints_change" and fields[2].doc == "words, minus [0.1, 0.9, -1.8]"


@pytest.fixture
def playground(monkeypatch):
    """Playground, with the copy of Menagerie from the `robots` extra in place of the one that it would download."""
    module = pytest.importorskip("mujoco_playground")
    path = type(module._src.mjx_env.MENAGERIE_PATH)(menagerie("unitree_go1/scene.xml").parents[1])
    monkeypatch.setattr(module._src.mjx_env, "MENAGERIE_PATH", path)
    return module


@pytest.mark.long
def test_a_robot_has_its_privileged_state_and_random_models_and_steps_alike_on_warp(playground, capfd):
    runs = {}
    for physics in ("mjx", "warp"):
        task = load_task("playground:Go1JoystickFlatTerrain", physics=physics)
        assert (task.physics, task.interface.visible, task.interface.size) == (physics, 48, 123)
        fields = {field.name: field for field in task.interface.fields}
        assert fields["noisy_gyro"].index == [3, 4, 5] and fields["gyro"].reward_only and "imu_gravity" in fields
        assert task.format1_digest() != digest_of(repr([task.name]).encode())
        short = dataclasses.replace(task, definition=dataclasses.replace(task.definition, horizon=3))
        runs[physics] = fields["joint_angles_change"].read(random_rollouts(short, 0, 4).steps.next_obs)
    assert np.median(np.abs(runs["warp"] - runs["mjx"])) < 0.01 and "iterations" not in capfd.readouterr().out

    # Four copies of one state part only because their models differ.
    states = jax.tree.map(lambda x: x[np.zeros(4, int)], jax.jit(task.simulator.reset)(KEYS, ACTIVE))
    states.state.state.info["model_number"] = jnp.array([0, 0, 1, 2])
    after = jax.jit(task.simulator.step)(states, jnp.full((4, 12), 0.5), KEYS, ACTIVE).state.state.data.qvel
    assert [np.allclose(after[0], row, atol=1e-3) for row in after] == [True, True, False, False]


def native_physics(model):
    """A stand-in for Playground's step of MJX, so that only the tasks' own models and rules are compared."""
    world = mujoco.MjData(model)

    def step(_, data, ctrl, substeps):
        if world.time == 0:
            world.qpos, world.mocap_pos = data.qpos, data.mocap_pos
        world.ctrl, world.mocap_quat = ctrl, data.mocap_quat
        mujoco.mj_step(model, world, substeps)
        names = "qpos", "qvel", "ctrl", "xpos", "site_xpos", "sensordata", "actuator_force"
        return data.replace(**{name: jnp.array(getattr(world, name), jnp.float32) for name in names})

    return step


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "original", "keyframe"),
    [
        ("cabinet", "PandaOpenCabinet", None),
        ("cabinet", "PandaOpenCabinet", "home"),
        ("handover", "AlohaHandOver", None),
        ("handover", "AlohaHandOver", "transferred"),
        ("leap", "LeapCubeReorient", None),
    ],
)
def test_the_native_reward_is_playgrounds(playground, monkeypatch, name, original, keyframe):
    env, task = playground.registry.load(original, None, {"impl": "jax"}), load_task(name, physics="native")
    monkeypatch.setattr(playground._src.mjx_env, "step", native_physics(env.mj_model))
    # Playground 0.2 calls `clip` with a name that JAX has dropped.
    monkeypatch.setattr(jnp, "clip", lambda x, *args, a_max=None, real=jnp.clip, **k: real(x, *args or (None, a_max)))
    state = jax.jit(env.reset)(jax.random.PRNGKey(0))
    if keyframe:
        key = env.mj_model.key(keyframe)
        state = state.tree_replace({"data.qpos": jnp.array(key.qpos), "data.ctrl": jnp.array(key.ctrl)})
    extra = task.definition.dynamics.start(KEYS[0]).extra | {"controls": state.data.ctrl}
    extra |= {"target": state.data.mocap_quat[0]} if name == "leap" else {}
    if keyframe == "home":
        extra["reached"], state.info["reached_box"] = jnp.array(True), 1.0
    data = {"qpos": state.data.qpos, "mocap_pos": state.info.get("target_pos", state.data.mocap_pos[0])[None]}
    physics = task.simulator.place(jax.tree.map(lambda x: x[None], Start(data, extra=extra)), ACTIVE[:1])
    theirs, ours = [], []
    for action in task.interface.actions.sample(KEYS[1], (15,)):
        state, after = env.step(state, action), task.simulator.step(physics, action[None], KEYS[:1], ACTIVE[:1])
        theirs.append(state.reward)
        ours.append(jax.vmap(task.definition.feedback)(physics.state, action[None], after.state).native_reward[0])
        physics = after
    assert np.ptp(theirs) > 1e-5
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=5e-7)
