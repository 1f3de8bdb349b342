"""A Franka Panda pulls a drawer out to a target, as in MuJoCo Playground's PandaOpenCabinet.

The scene, the starts and the native reward are Playground's. The robot is MuJoCo Menagerie's. Both are under the
Apache-2.0 licence.
"""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.scipy.spatial.transform import Rotation

from farl_jax.tasks import Box, Feedback, Field, Mujoco, Sim, Start, Task
from farl_jax.tasks.extras import playground_scene

MODEL = mujoco.MjModel.from_xml_path(playground_scene("franka_emika_panda", "mjx_cabinet.xml"))
MODEL.opt.timestep, MODEL.geom("hand_capsule").conaffinity = 0.005, 3
GRIPPER, HAND, HANDLE = MODEL.site("gripper").id, MODEL.body("hand").id, MODEL.body("handle").id
WALL = [MODEL.sensor(f"barrier_{g}_found").adr[0] for g in ("left_finger_pad", "right_finger_pad", "hand_capsule")]
LEAST, MOST = np.radians([[-30, -30, -30, -60, -30, 0, -30], [30, 30, 30, 0, 30, 60, 30]])

FIELDS = (
    Field("joint_angles", range(7), "the arm's joints, from the base outwards, rad"),
    Field("opening", 7, "half the distance between the fingers, from 0 to 0.04 m"),
    Field("joint_velocities", range(8, 15), "as `joint_angles`, rad/s"),
    Field("control_errors", range(15, 23), "each target minus its joint's position, in the order of the actions"),
    Field("gripper", range(23, 26), "the point between the fingertips, m", kind="point"),
    Field("pointing", range(26, 29), "the direction in which the fingers point", kind="direction"),
    Field("pinching", range(29, 32), "the direction along which the fingers close", kind="direction"),
    Field("handle", range(32, 35), "the middle of the handle, a bar along y that slides along x, m", kind="point"),
    Field("target", range(35, 38), "where the handle should be, m", kind="point"),
    Field("handle_velocity", 38, "along x, m/s"),
)


def reset(key: jax.Array) -> Start:
    pose_key, target_key = jax.random.split(key)
    qpos = jnp.zeros(MODEL.nq).at[:7].set(jax.random.uniform(pose_key, (7,), minval=LEAST, maxval=MOST))
    target = jnp.array([[jax.random.uniform(target_key, minval=0.2, maxval=0.4), 0, 0.5]])
    return Start({"qpos": qpos, "mocap_pos": target}, extra={"controls": qpos[:8], "reached": False})


def control(sim: Sim, action: jax.Array) -> dict[str, jax.Array]:
    return {"ctrl": jnp.clip(sim.extra["controls"] + 0.04 * action, *MODEL.actuator_ctrlrange.T)}


def to_handle(sim: Sim) -> jax.Array:
    return jnp.linalg.norm(sim.xpos[HANDLE] - sim.site_xpos[GRIPPER])


def update(before: Sim, action: jax.Array, after: Sim, key: jax.Array) -> dict[str, jax.Array]:
    reached = before.extra["reached"] | (to_handle(after) < 0.012)
    return {"controls": control(before, action)["ctrl"], "reached": reached}


def observe(sim: Sim) -> jax.Array:
    axes = Rotation.from_quat(jnp.roll(sim.xquat[HAND], -1)).as_matrix().T
    arm = [sim.qpos[:8], sim.qvel[:7], sim.extra["controls"] - sim.qpos[:8], sim.site_xpos[GRIPPER], axes[2], axes[1]]
    return jnp.hstack([*arm, sim.xpos[HANDLE], sim.mocap_pos[0], sim.qvel[9]])


def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
    left = jnp.linalg.norm(after.mocap_pos[0] - after.xpos[HANDLE])
    terms = {
        "reach": 4 * (1 - jnp.tanh(5 * to_handle(after))),
        "pull": 8 * (1 - jnp.tanh(5 * left)) * after.extra["reached"],
        "clear_of_wall": 0.25 * (after.sensordata[np.array(WALL)].max() == 0),
        "upright": 0.3 * (1 - jnp.tanh(jnp.linalg.norm(after.qpos[:7]))),
    }
    milestones = {"reach": to_handle(after) < 0.03, "pull": after.qpos[9] < -0.05, "place": left < 0.03}
    return Feedback(sum(terms.values()), False, milestones["place"], milestones, terms)


def task(access: str) -> Task:
    return Task(
        goal=(
            "Grasp the drawer's handle, and pull it out to the target. The cabinet's front is a wall at x = 0.52 m. A "
            "step lasts 0.02 s. An action moves each joint's target by up to 0.04, and the last one opens the fingers."
        ),
        outcome="1 if the handle is within 3 cm of the target at the episode's end",
        total="last",
        milestones={
            "reach": "the gripper came within 3 cm of the handle's middle",
            "pull": "the drawer came out by 5 cm",
            "place": "the handle came within 3 cm of the target",
        },
        horizon=150,
        fields=FIELDS,
        actions=Box((*(f"joint{i}" for i in range(1, 8)), "fingers")),
        dynamics=Mujoco(MODEL, 4, reset, control=control, update=update, sensors=True),
        observe=observe,
        feedback=feedback,
    )
