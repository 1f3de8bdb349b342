"""The arguments and fields of `mujoco_task` for robots, against plain MuJoCo where there is a counterpart."""

import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from farl_jax import UserError, load_task
from farl_jax.tasks import Command, Evaluator, Increments, Offsets, Pushes, menagerie, mujoco_task
from farl_jax.tasks.observation import Observation
from farl_jax.tasks.rollouts import roll_out
from farl_jax.tasks.toppling import toppling_warnings

# A sled with a pole on it. The middle of the pole's range lies flat, and overturns the sled.
SLED = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>
  <worldbody>
    <geom name="floor" type="plane" size="9 9 1"/>
    <body name="base" pos="0 0 0.03">
      <freejoint/>
      <geom name="left" size="0.03" pos="0.1 0.1 0" mass="0.3"/>
      <geom name="right" size="0.03" pos="0.1 -0.1 0" mass="0.3"/>
      <geom name="rear" size="0.03" pos="-0.15 0 0" mass="0.3"/>
      <body name="pole">
        <joint name="lean" axis="0 1 0" damping="2"/>
        <geom name="top" size="0.03" pos="0 0 0.5" mass="1"/>
      </body>
    </body>
  </worldbody>
  <actuator><position name="servo" joint="lean" kp="60" ctrlrange="-0.3 1.3" forcerange="-9 9"/></actuator>
  <keyframe><key name="home" qpos="0 0 0.03 0.8 0 0 0.6 0.05" ctrl="0.05"/></keyframe>
</mujoco>"""
BASIC = {"goal": "Stand.", "evaluator": Evaluator("nothing", lambda step: 0.0), "seconds": 2, "keyframe": "home"}


def sled(physics="native", **arguments):
    return load_task(mujoco_task(SLED, **BASIC | {"actions": Offsets(0.1)} | arguments), physics=physics)


def run(task, action=0.0, episodes=1):
    """Return the observations after each step under a constant action, with axes [episodes, time], and the rollouts."""
    keys, actions = (
        jax.random.split(jax.random.key(0), episodes),
        jnp.full((episodes, task.interface.actions.size), action),
    )
    done = jax.jit(lambda: roll_out(task, lambda *_: actions, keys, jnp.ones(episodes, bool), np.arange(episodes)))()
    return Observation(np.asarray(done.steps.next_obs), task.interface.fields), done


FIELDS = ["base_gravity", "base_local_velocity", "base_motion", "base_height", "joint_angles", "torques", "power"]
FIELDS += ["feet_contact", "feet_air_time", "feet_slip", "top_height", "targets"]


@pytest.mark.parametrize("physics", ["native", "mjx"])
def test_the_fields_agree_with_plain_mujoco(physics):
    feet = ["left", "right", "rear"]
    obs, _ = run(sled(physics, observed=FIELDS, groups={"feet": feet}, actions=Offsets(0.6), seconds=0.2), 1.0)
    model = mujoco.MjModel.from_xml_string(SLED)
    mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 0)
    data.ctrl = 0.65
    mujoco.mj_step(model, data, 40)
    torques = data.actuator_force.copy()  # Those that acted in the last substep.
    mujoco.mj_forward(model, data)
    to_base, velocity = data.body("base").xmat.reshape(3, 3).T, np.zeros(6)
    touching = np.isin([model.geom(name).id for name in feet], data.contact.geom)
    speeds = []
    for name in feet:
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_GEOM, model.geom(name).id, velocity, 0)
        speeds.append(np.linalg.norm(velocity[3:5]))
    expected = {
        "base_gravity": to_base @ [0, 0, -1],
        "base_local_velocity": to_base @ data.qvel[:3],
        "base_motion": [*(to_base @ data.qvel[:3])[:2], data.qvel[5]],
        "base_height": data.qpos[2],
        "joint_angles": data.qpos[7:],
        "torques": torques,
        "power": abs(torques[0] * data.qvel[6]),
        "feet_contact": touching,
        "feet_slip": touching * speeds,
        "top_height": data.geom("top").xpos[2],
        "targets": [0.65],
    }
    assert touching.any() and not touching.all()
    for name, value in expected.items():
        np.testing.assert_allclose(getattr(obs, name)[0, -1], value, atol=1e-3, err_msg=name)
    steps_in_air = np.argmax(np.pad(obs.feet_contact[0, ::-1], ((0, 1), (0, 0)), constant_values=1), axis=0)
    np.testing.assert_allclose(obs.feet_air_time[0, -1], 0.04 * steps_in_air, atol=1e-6)


def test_the_zero_action_holds_the_keyframe_with_offsets_and_else_gets_a_warning():
    assert toppling_warnings(sled()) == []
    assert "throws `base` over" in toppling_warnings(sled(actions=None))[0]


def test_increments_add_up_as_far_as_the_range():
    obs, _ = run(sled(actions=Increments(0.1), observed=["targets"]), -1.0)
    np.testing.assert_allclose(obs.targets[0, :5, 0], [-0.05, -0.15, -0.25, -0.3, -0.3], atol=1e-6)


def test_a_delay_shifts_the_motion_by_that_time():
    prompt, half, late = (run(sled(delay=(d, d)), 1.0)[0].lean_angle[0] for d in (0, 0.02, 0.08))
    np.testing.assert_allclose(late[2:8] - late[1], prompt[:6] - 0.05, atol=0.005)
    assert late[0] + 0.01 < half[0] < prompt[0] - 0.01


def test_commands_are_drawn_again_within_their_ranges_and_are_sometimes_zero():
    obs, _ = run(sled(commands={"wish": Command("a wish", (1, -4), (2, -3), seconds=0.8, zero=0.3)}), episodes=40)
    changes = np.flatnonzero(np.diff(obs.wish, axis=1).any(axis=(0, 2))) + 2
    drawn = obs.wish[:, ::20].reshape(-1, 2)
    moving = drawn[drawn.any(axis=1)]
    assert changes.tolist() == [20, 40] and 0.55 < len(moving) / len(drawn) < 0.85
    assert ((moving >= [1, -4]) & (moving <= [2, -3])).all()


def test_noise_reaches_the_policy_and_not_the_evaluator():
    evaluator = Evaluator("largest angle", lambda step: step.next_obs.lean_angle, "max")
    (exact, clean), (obs, noisy) = (
        run(sled(evaluator=evaluator, noise=n), episodes=8) for n in ({}, {"lean_angle": 0.5})
    )
    assert np.std(obs.lean_angle - exact.lean_angle) == pytest.approx(0.5, rel=0.15)
    np.testing.assert_array_equal(obs.lean_velocity, exact.lean_velocity)
    np.testing.assert_array_equal(noisy.outcome, clean.outcome)


def test_pushes_move_the_robot_in_every_direction():
    still, pushed = (
        run(sled(pushes=p), episodes=16)[0].base_position[:, -1] for p in (None, Pushes("base", 60, every=0.5))
    )
    assert (
        np.abs(still[:, :2]).max() < 0.01
        and (pushed[:, :2].min(axis=0) < -0.1).all()
        and (pushed[:, :2].max(axis=0) > 0.1).all()
    )


def test_gains_and_strength_scale_the_torque():
    def sag(**arguments):
        return run(sled(**arguments))[0].lean_angle[0, -1] - 0.05

    assert sag(randomise={"*.gain": (2, 2)}) == pytest.approx(sag(servo=(120, 2)), rel=0.01)
    assert sag(servo=(120, 2)) == pytest.approx(sag() / 2, rel=0.1)
    weak = run(sled(randomise={"servo.strength": (0.1, 0.1)}, observed=["torques"]), 1.0)[0]
    assert np.abs(weak.torques).max() == pytest.approx(0.9, rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"actions": Offsets((1, 2))}, "one number or 1"),
        ({"actions": "offsets"}, "must be Offsets"),
        ({"delay": (0.1, 0)}, "`delay` must be"),
        ({"delay": 0.02}, "`delay` must be"),
        ({"noise": {"lean_angel": 0.1}}, "lean_angle"),
        ({"pushes": Pushes("bass", 1)}, "base"),
        ({"groups": {"feet": ["lefty"]}}, "left"),
        ({"collisions": ["flor"]}, "floor"),
        ({"options": {"cone": "round"}}, "elliptic"),
        ({"randomise": {"x*.gain": (1, 2)}}, "x\\*"),
        ({"commands": {"wish": Command("", 0, 1)}, "observed": ["lean_angle"]}, "add it to `observed`"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    with pytest.raises(UserError, match=cause):
        sled(**arguments)


def test_an_unknown_menagerie_model_is_refused_with_the_nearest():
    with pytest.raises(UserError, match="unitree_go1/scene"):
        menagerie("unitree_go1/scen.xml")


def test_a_go1_that_stands_still_scores_little_and_breaks_the_limits_on_its_feet_alone():
    task = load_task("go1", physics="native")
    _, done = run(task, episodes=48)
    means = dict(zip(task.definition.metrics, np.nanmean(done.metrics, axis=0), strict=True))
    assert 0.2 < done.outcome.mean() < 0.4 and means["falls"] == 0 and means["slip"] < 0.05
    assert all(value < 0.05 for name, value in means.items() if name.startswith("air_time"))


def test_a_scripted_pick_succeeds_and_the_gripper_keeps_to_its_bounds():
    task = load_task("pick", physics="native")

    def act(raw, _):
        obs = Observation(raw, task.interface.fields)
        offset = obs.box_position - obs.gripper
        above, near = jnp.linalg.norm(offset[:, :2], axis=1) < 0.01, jnp.linalg.norm(offset, axis=1) < 0.015
        holds = obs.fingers_contact.min(axis=1) > 0
        aim = jnp.where(
            holds[:, None], obs.mocap_target_position - obs.box_position, offset.at[:, 2].add(0.08 * ~above)
        )
        return jnp.column_stack([jnp.clip(15 * aim, -1, 1), jnp.where(near | holds, -1, 1)])

    keys = jax.random.split(jax.random.key(0), 8)
    done = jax.jit(lambda: roll_out(task, act, keys, jnp.ones(8, bool), np.arange(0)))()
    assert done.outcome.mean() >= 0.75 and done.milestones.mean() >= 0.75
    short = dataclasses.replace(task, definition=dataclasses.replace(task.definition, horizon=30))
    np.testing.assert_allclose(run(short, 1.0)[0].gripper[0, -1], [0.72, 0.15, 0.35], atol=0.005)
    lowest = run(short, jnp.array([-1.0, -1, -1, 1]))[0]
    np.testing.assert_allclose(lowest.gripper[0, -1], [0.5, -0.15, 0.025], atol=0.005)
    assert not lowest.fingers_contact[0, -1].any()  # The floor must not pass for a grasp.
