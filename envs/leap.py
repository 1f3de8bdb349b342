"""The LEAP hand turns a cube to one random orientation after another, as in MuJoCo Playground's LeapCubeReorient.

The scene, the starts and the native reward are Playground's, under the Apache-2.0 licence. The hand is MuJoCo
Menagerie's, under the MIT licence, which is in the model's folder.
"""

import jax
import jax.numpy as jnp
import mujoco
from jax.scipy.spatial.transform import Rotation

from farl_jax.tasks import Box, Feedback, Field, Mujoco, Sim, Start, Task
from farl_jax.tasks.extras import playground_scene

SPEC = mujoco.MjSpec.from_file(playground_scene("leap_hand", "scene_mjx_cube.xml"))
for actuator in SPEC.actuators:  # The native reward reads their torques from the end of `sensordata`.
    SPEC.add_sensor(
        type=mujoco.mjtSensor.mjSENS_ACTUATORFRC, objtype=mujoco.mjtObj.mjOBJ_ACTUATOR, objname=actuator.name
    )
MODEL = SPEC.compile()
MODEL.opt.timestep, MODEL.opt.ccd_iterations = 0.01, 10
HOME, CUBE, PALM = MODEL.key("home"), MODEL.body("cube").id, MODEL.site("grasp_site").id
TIPS = [MODEL.site(f"{finger}_tip").id for finger in ("if", "mf", "rf", "th")]
TOLERANCE, SECONDS = 0.1, 0.05  # rad, and the length of a step

FIELDS = (
    Field("joint_angles", range(16), "four each of the first, middle and ring finger and the thumb, rad"),
    Field("joint_velocities", range(16, 32), "as `joint_angles`, rad/s"),
    Field("control_errors", range(32, 48), "each target minus its joint's angle, rad"),
    Field("fingertips", jnp.arange(48, 60).reshape(4, 3), "their positions from the palm, in the same order, m"),
    Field("cube", range(60, 63), "the cube's position from the palm, m"),
    Field("cube_orientation", range(63, 67), "the cube's quaternion (w, x, y, z)"),
    Field("cube_velocity", range(67, 70), "m/s"),
    Field("cube_spin", range(70, 73), "the cube's angular velocity in its own frame, rad/s"),
    Field("turn", range(73, 76), "the rotation from the cube's orientation to the target, as axis times angle, rad"),
)


def orientation(key: jax.Array) -> jax.Array:
    quaternion = jax.random.normal(key, (4,))
    return quaternion / jnp.linalg.norm(quaternion)


def turn(sim: Sim, wanted: jax.Array) -> jax.Array:
    target, cube = (Rotation.from_quat(jnp.roll(quaternion, -1)) for quaternion in (wanted, sim.xquat[CUBE]))
    return (target * cube.inv()).as_rotvec()


def reset(key: jax.Array) -> Start:
    hand_key, place_key, cube_key, target_key = jax.random.split(key, 4)
    hand = jnp.clip(HOME.qpos[:16] + 0.1 * jax.random.normal(hand_key, (16,)), *MODEL.actuator_ctrlrange.T)
    place = HOME.qpos[16:19] + jax.random.uniform(place_key, (3,), minval=-0.01, maxval=0.01)
    extra = {"controls": hand, "target": orientation(target_key), "actions": jnp.zeros((2, 16))}
    data = {"qpos": jnp.hstack([hand, place, orientation(cube_key)]), "mocap_pos": HOME.mpos[None]}
    return Start(data, extra=extra)


def control(sim: Sim, action: jax.Array) -> dict[str, jax.Array]:
    controls = jnp.clip(sim.extra["controls"] + 0.5 * action, *MODEL.actuator_ctrlrange.T)
    return {"ctrl": controls, "mocap_quat": sim.extra["target"][None]}  # A film shows the target as a second cube.


def update(before: Sim, action: jax.Array, after: Sim, key: jax.Array) -> dict[str, jax.Array]:
    reached = jnp.linalg.norm(turn(after, before.extra["target"])) < TOLERANCE
    return {
        "controls": control(before, action)["ctrl"],
        "target": jnp.where(reached, orientation(key), before.extra["target"]),
        "actions": jnp.stack([action, before.extra["actions"][0]]),
    }


def observe(sim: Sim) -> jax.Array:
    palm, angles = sim.site_xpos[PALM], sim.qpos[:16]
    hand = [angles, sim.qvel[:16], sim.extra["controls"] - angles, *(sim.site_xpos[tip] - palm for tip in TIPS)]
    return jnp.hstack([*hand, sim.xpos[CUBE] - palm, sim.xquat[CUBE], sim.qvel[16:], turn(sim, sim.extra["target"])])


def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
    def within(value: jax.Array, bound: float, margin: float) -> jax.Array:
        return jnp.clip(1 - 0.9 * (value - bound) / margin, 0, 1)

    angle, (last, earlier) = jnp.linalg.norm(turn(after, before.extra["target"])), before.extra["actions"]
    fallen, reached = after.xpos[CUBE, 2] < -0.05, angle < TOLERANCE
    terms = {
        "orientation": 5 * within(angle, 0.2, jnp.pi),
        "position": 0.5 * within(jnp.linalg.norm(after.xpos[CUBE] - after.site_xpos[PALM]), 0.02, 0.05),
        "fall": -100.0 * fallen,
        "pose": -0.5 * jnp.sum((after.qpos[:16] - HOME.qpos[:16]) ** 2),
        "jerk": -0.001 * jnp.sum((action - last) ** 2 + (action - 2 * last + earlier) ** 2),
        "power": -0.001 * jnp.abs(after.qvel[:16] * after.sensordata[-16:]).sum(),
    }
    return Feedback(SECONDS * sum(terms.values()) + 100 * reached, fallen, reached, info={"reached": reached, **terms})


def task(access: str) -> Task:
    return Task(
        goal=(
            "Turn the cube in the hand until it is within 0.1 rad of the target orientation; a new target is then "
            "drawn. The episode ends if the cube falls. A step lasts 0.05 s. An action moves each joint's target by "
            "up to 0.5 rad."
        ),
        outcome="targets reached",
        horizon=1000,
        fields=FIELDS,
        actions=Box(tuple(actuator.name.removesuffix("_act") for actuator in SPEC.actuators)),
        dynamics=Mujoco(MODEL, 5, reset, control=control, update=update, sensors=True),
        observe=observe,
        feedback=feedback,
    )
