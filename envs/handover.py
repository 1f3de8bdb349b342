"""ALOHA's left arm lifts a block and hands it to the right arm, as in MuJoCo Playground's AlohaHandOver.

The scene, the starts and the native reward are Playground's, under the Apache-2.0 licence. The robot is MuJoCo
Menagerie's, under Trossen Robotics' BSD-3-Clause licence, which is in the model's folder.
"""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.tasks import Box, Feedback, Field, Mujoco, Sim, Start, Task
from farl_jax.tasks.extras import playground_scene

MODEL = mujoco.MjModel.from_xml_path(playground_scene("aloha", "mjx_hand_over.xml"))
HOME, BLOCK = MODEL.key("home"), MODEL.body("box").id
SITES = np.array([MODEL.site(name).id for name in ("left/gripper", "right/gripper", "box_top", "box_bottom")])
TABLE = np.array([s.adr[0] for s in map(MODEL.sensor, range(MODEL.nsensor)) if s.name.startswith("table_")])
DRIVEN = MODEL.jnt_qposadr[MODEL.actuator_trnid[:, 0]]
LEAST, MOST = MODEL.actuator_ctrlrange.T.copy()
LEAST[6] = 0.01  # The left gripper never closes wholly, which makes a grasp easier to find.
MEETING = np.array([0, 0, 0.24])

FIELDS = (
    Field("joint_angles", range(14), "in the order of the actions, rad; a gripper's is half its opening, m"),
    Field("joint_velocities", range(14, 28), "as `joint_angles`, rad/s or m/s"),
    Field("control_errors", range(28, 42), "each target minus its joint's position"),
    Field("left_gripper", range(42, 45), "the point between the left fingertips, m", kind="point"),
    Field("right_gripper", range(45, 48), "the point between the right fingertips, m", kind="point"),
    Field("block", range(48, 51), "the middle of the block, which is 6 cm tall, m", kind="point"),
    Field("block_orientation", range(51, 55), "the block's quaternion (w, x, y, z)"),
    Field("block_velocity", range(55, 58), "m/s", kind="velocity"),
    Field("target", range(58, 61), "where the block should be, m", kind="point"),
)


def reset(key: jax.Array) -> Start:
    block_key, target_key = jax.random.split(key)
    shift = jax.random.uniform(block_key, (2,), minval=-1) * np.array([0.05, 0.1])
    target = np.array([0.2, 0, 0.25]) + jax.random.uniform(target_key, (3,), minval=-0.15, maxval=0.15)
    data = {"qpos": jnp.asarray(HOME.qpos).at[16:18].add(shift), "mocap_pos": target.at[0].max(0.15)[None]}
    return Start(data, extra={"controls": jnp.asarray(HOME.ctrl), "record": -1.0, "lifted": False})


def control(sim: Sim, action: jax.Array) -> dict[str, jax.Array]:
    return {"ctrl": jnp.clip(sim.extra["controls"] + 0.015 * action, LEAST, MOST)}


def nearness(a: jax.Array, b: jax.Array | np.ndarray) -> jax.Array:
    return jnp.exp(-10 * jnp.linalg.norm(a - b))


def potential(sim: Sim) -> jax.Array:
    """Playground's measure of how far the task has got."""
    (left, right, top, bottom), block = sim.site_xpos[SITES], sim.xpos[BLOCK]
    is_across = block[0] >= 0
    by_right = nearness(bottom, right) * (1.0 * (block[0] >= -0.1) + is_across)
    held = nearness(top, left) * ~is_across + by_right
    met = jnp.maximum(nearness(block, MEETING), nearness(left, MEETING) * is_across)
    placed = nearness(block, sim.mocap_pos[0]) * by_right * jax.nn.sigmoid(-100 * left[0])
    return (held + 4 * met + 8 * placed + 0.3 * (sim.sensordata[TABLE].max() == 0)) / 13.3


def update(before: Sim, action: jax.Array, after: Sim, key: jax.Array) -> dict[str, jax.Array]:
    return {
        "controls": control(before, action)["ctrl"],
        "record": jnp.maximum(before.extra["record"], potential(after)),
        "lifted": before.extra["lifted"] | (after.xpos[BLOCK, 2] > 0.15),
    }


def observe(sim: Sim) -> jax.Array:
    arms = [sim.qpos[DRIVEN], sim.qvel[DRIVEN], sim.extra["controls"] - sim.qpos[DRIVEN], *sim.site_xpos[SITES[:2]]]
    return jnp.hstack([*arms, sim.qpos[16:], sim.qvel[16:19], sim.mocap_pos[0]])


def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
    (left, right), block, record = after.site_xpos[SITES[:2]], after.xpos[BLOCK], before.extra["record"]
    kept = 0.02 * potential(after) * jax.nn.sigmoid(-100 * left[0]) * jax.nn.sigmoid(100 * (block[0] - 0.1))
    dropped = after.extra["lifted"] & (block[2] < 0.05)
    in_left, in_right = (jnp.linalg.norm(block - gripper) < 0.05 for gripper in (left, right))
    passed = in_right & ~in_left & (block[2] > 0.08)
    placed = passed & (jnp.linalg.norm(block - after.mocap_pos[0]) < 0.05)
    return Feedback(
        native_reward=(record >= 0) * (after.extra["record"] - record + kept) - 0.1 * dropped,
        terminated=dropped | (jnp.abs(block).max() > 1) | (block[2] < 0),
        score=placed,
        milestones={"reach": in_left, "lift": after.extra["lifted"], "pass": passed, "place": placed},
    )


def task(access: str) -> Task:
    return Task(
        goal=(
            "Lift the block with the left gripper, hand it to the right one, and hold it at the target. The episode "
            "ends if the block is dropped. A step lasts 0.02 s. An action moves each joint's target by up to 0.015."
        ),
        outcome="1 if the right gripper alone holds the block within 5 cm of the target at the episode's end",
        total="last",
        milestones={
            "reach": "the left gripper came within 5 cm of the block",
            "lift": "the block rose to 15 cm",
            "pass": "the block was above 8 cm, and within 5 cm of the right gripper but not of the left",
            "place": "it was then also within 5 cm of the target",
        },
        horizon=250,
        fields=FIELDS,
        actions=Box(tuple(MODEL.actuator(i).name.replace("/", "_") for i in range(MODEL.nu))),
        dynamics=Mujoco(MODEL, 4, reset, control=control, update=update, sensors=True),
        observe=observe,
        feedback=feedback,
    )
