"""A user's model keeps its actuators, and the sensors and keyframes that refer to them."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from farl_jax import UserError
from farl_jax.tasks import Evaluator, mujoco_task
from farl_jax.tasks.loading import build_task

CRANE = """<mujoco><option gravity="0 0 0" timestep="0.005"/>{head}<worldbody><site name="anchor" pos="0 -0.5 0"/>
  <body name="boom"><joint name="swing" range="-60 60"/><geom size="0.1" mass="1"/><site name="pin" pos="0.1 0 0"/>
    <body name="jib" pos="0.4 0 0"><joint name="luff" axis="0 1 0" range="-60 60"/><geom size="0.1" mass="1"/></body>
  </body>
  <body name="cart" pos="0 2 0"><joint name="rail" type="slide" axis="1 0 0" range="-1 1"/><geom size="0.1" mass="2"/>
    <site name="nozzle"/></body>
  <body name="lamp" pos="0 4 0"><joint name="socket" type="ball"/><geom size="0.1"/></body>
</worldbody><tendon><fixed name="rope"><joint joint="rail" coef="1"/></fixed></tendon>
<actuator>{actuators}</actuator>{tail}</mujoco>"""
SWING = '<position name="drive" joint="swing" kp="2" ctrlrange="-1 1"/>'


def crane(actuators, tail="", head="", **arguments):
    model = CRANE.format(actuators=actuators, tail=tail, head=head)
    arguments = {"control": "torque", "strength": 4} | arguments
    return mujoco_task(model, goal="", evaluator=Evaluator("", lambda step: 0.0), seconds=1, control_hz=20, **arguments)


def after_one_step(task, action, physics="native"):
    """The fields by name."""
    simulator = build_task("crane", "", task, "withheld", physics).simulator
    keys, active = jax.random.key(0)[None], jnp.ones(1, bool)
    state = jax.jit(lambda: simulator.step(simulator.reset(keys, active), jnp.array([action]), keys, active).state)()
    obs = np.asarray(jax.vmap(task.observe)(state))[0]
    return {field.name: obs[field.index] for field in task.fields}


@pytest.mark.parametrize("control", ["position", "torque"])
@pytest.mark.parametrize(
    "actuator",
    [
        '<position tendon="rope" kp="7" ctrlrange="0 0.5"',
        '<motor site="nozzle" gear="3 0 0 0 0 0" ctrlrange="0 2"',
        '<motor cranksite="pin" slidersite="anchor" cranklength="0.6" ctrlrange="-3 3"',
        '<adhesion body="cart" gain="5" ctrlrange="0 1"',
        '<motor joint="socket" gear="0 1 0" ctrlrange="-2 2"',
        '<intvelocity tendon="rope" kp="7" actrange="-1 1" ctrlrange="-2 2"',
        '<muscle tendon="rope" lengthrange="-1 1" force="20" ctrlrange="0 1"',
    ],
)
def test_an_actuator_that_is_not_on_a_hinge_or_slide_stays_as_it_is(actuator, control):
    actuators = f'{actuator} name="own"/>{SWING}'
    task = crane(actuators, control=control)
    before, after = (each.dynamics.model.actuator("own") for each in (crane(actuators, control="model"), task))
    assert task.actions.names == ("swing", "own")
    for name in ("trntype", "trnid", "dyntype", "dynprm", "gainprm", "biasprm", "gear", "ctrlrange", "actrange"):
        np.testing.assert_array_equal(getattr(after, name), getattr(before, name))


def test_each_action_drives_the_actuator_of_its_name_and_sensors_follow_the_replacement():
    """The kept actuator has a joint's name, and each replaced one has the name of the other's joint."""
    task = crane(
        '<motor name="luff" joint="swing"/><motor tendon="rope" ctrlrange="0 8"/><motor name="lift" joint="luff"/>'
        '<motor name="swing" site="nozzle" gear="1 0 0 0 0 0" ctrlrange="0 2"/>',
        '<sensor><actuatorfrc name="a" actuator="luff"/><actuatorfrc name="b" actuator="lift"/>'
        '<actuatorfrc name="c" actuator="swing"/></sensor>'
        '<custom><tuple name="t"><element objtype="actuator" objname="lift"/></tuple></custom>',
    )
    obs, model = after_one_step(task, [0.25, -0.5, 0.5, 0.5]), task.dynamics.model
    assert task.actions.names == ("swing_2", "luff", "actuator_1", "swing")
    assert [obs[name] for name in "abc"] == [1, -2, 1.5]
    assert obs["rail_velocity"] == pytest.approx((6 + 1.5) / 2 * 0.05)
    assert model.actuator(model.tuple_objid[0]).name == "luff"


@pytest.mark.parametrize(
    ("actuators", "names"),
    [
        ('<motor joint="rail"/><motor joint="swing"/><velocity joint="swing"/>', "swing rail"),
        ('<motor tendon="rope" ctrlrange="0 1"/>', "swing luff rail actuator_0"),
        ('<motor jointinparent="swing"/><motor joint="rail"/>', "rail swing"),
        (f'<orientation name="aim" joint="socket" kp="1" ctrlrange="-1 1"/>{SWING}', "swing aim_rx aim_ry aim_rz"),
    ],
)
def test_the_joints_actions_come_first_in_the_joints_order(actuators, names):
    assert crane(actuators).actions.names == tuple(names.split())


def test_an_actuator_with_several_controls_has_an_action_for_each():
    task = crane(f'<pid name="p" joint="rail" kp="1" ctrlrange="-1 1" velrange="-2 2"/>{SWING}', control="model")
    assert task.actions.names == ("p_pos", "p_vel", "drive")


def test_a_keyframe_keeps_the_kept_actuators_state_and_aims_the_servos_at_its_pose():
    task = crane(
        '<general joint="swing" dyntype="filter" dynprm="1"/>'
        '<general name="winch" tendon="rope" dyntype="integrator" ctrlrange="-1 1"/>',
        '<sensor><actuatorfrc name="pull" actuator="winch"/></sensor>'
        '<keyframe><key name="home" qpos="0.3 0 0 1 0 0 0" ctrl="0.9 0.6" act="5 7"/></keyframe>',
        control="position",
        keyframe="home",
    )
    initial = task.dynamics.initial
    assert initial.act.tolist() == [7]
    assert [initial.actuator(name).ctrl[0] for name in ("swing", "winch")] == [0.3, 0.6]
    obs = after_one_step(task, [0.0, 1.0])
    assert obs["pull"] == pytest.approx(7 + 0.045)  # A force is sensed at the start of the last substep.


def test_a_replaced_actuator_leaves_its_inertia_damping_and_delay_behind():
    default = '<default><general armature="0.01" damping="0.2 0.1" delay="0.01" nsample="4"/></default>'
    actuator = '<motor joint="swing" gear="3" ctrlrange="-1 1" delay="0.015"/>'
    velocities = []
    for control, ctrl in (("model", 0.5), ("torque", 1.5)):
        model = crane(actuator, head=default, control=control).dynamics.model
        data = mujoco.MjData(model)
        data.ctrl, data.qvel[0] = ctrl, 2
        mujoco.mj_step(model, data, 20)
        velocities.append(data.qvel[0])
    assert velocities[0] == pytest.approx(velocities[1], rel=1e-9) and velocities[0] < 1.5


def test_new_actuators_do_not_inherit_the_limits_of_an_activation():
    default = '<default><general dyntype="filter" dynprm="1" actrange="-1 1"/></default>'
    assert crane('<general joint="swing"/>', head=default).dynamics.model.na == 0


def test_a_kept_motor_or_muscle_without_a_range_gets_one():
    actuators = f'<motor name="m" tendon="rope" gear="2"/><muscle name="u" tendon="rope" lengthrange="-1 1"/>{SWING}'
    model = crane(actuators).dynamics.model
    assert [model.actuator(name).ctrlrange.tolist() for name in "mu"] == [[-2, 2], [0, 1]]


@pytest.mark.parametrize(
    ("actuator", "control", "message"),
    [
        ('<position name="winch" tendon="rope"/>', "torque", "'winch' has no ctrlrange .*; add one$"),
        ('<motor joint="rail"/>', "model", "'actuator_1' has no ctrlrange .* or choose control="),
        ('<pid name="p" tendon="rope" kp="1" ctrlrange="0 1"/>', "model", "'p' has no velrange"),
    ],
)
def test_an_actuator_whose_range_cannot_be_told_is_named(actuator, control, message):
    with pytest.raises(UserError, match=message):
        crane(SWING + actuator, control=control)


def test_mjx_drives_and_senses_as_native_mujoco_does_even_without_constraints():
    task = crane(
        f'<general tendon="rope" dyntype="filter" dynprm="0.1" ctrlrange="0 8"/>{SWING}',
        '<sensor><actuatorfrc name="effort" actuator="drive"/><accelerometer name="imu" site="pin"/>'
        '<touch name="touch" site="pin"/></sensor>',
        head='<option><flag contact="disable" limit="disable"/></option>',
    )
    native, mjx = (after_one_step(task, [0.25, 1.0], physics) for physics in ("native", "mjx"))
    assert mjx["effort"] == 1 and mjx["imu"].any()
    for name, value in native.items():
        np.testing.assert_allclose(mjx[name], value, rtol=1e-4, atol=1e-6, err_msg=name)
