"""Meta-World's door-open-v3 with the goal observable. The model files are Meta-World's own."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.scipy.spatial.transform import Rotation

from farl_jax.tasks import Box, Feedback, Field, Mujoco, Sim, Start, Task
from farl_jax.tasks.extras import package_folder

XML = package_folder("metaworld", extra="door") / "assets/sawyer_xyz/sawyer_door_pull.xml"
MODEL = mujoco.MjModel.from_xml_path(str(XML))
MODEL.eq_data[0, :11] = [0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 5]  # the weld, as the reference environment sets it
HAND, LEFT, RIGHT, SAFE, LEAF = (MODEL.body(n).id for n in ("hand", "leftclaw", "rightclaw", "door", "door_link"))
HANDLE, HINGE = MODEL.geom("handle"), MODEL.joint("doorjoint").qposadr[0]
SUBSTEPS = 5
HAND_LOW, HAND_HIGH = np.array([-0.525, 0.348, -0.0525]), np.array([0.525, 1.025, 0.7])

FIELDS = (
    Field("hand", range(3), "position of the gripper, m"),
    Field("gripper", 3, "gap between the claws, from 0 (closed) to 1"),
    Field("handle", range(4, 7), "position of the door's handle, m"),
    Field("handle_orientation", range(7, 11), "quaternion (x, y, z, w) of the handle"),
    Field("previous_hand", range(18, 21), "`hand` one step earlier"),
    Field("previous_gripper", 21, "`gripper` one step earlier"),
    Field("previous_handle", range(22, 25), "`handle` one step earlier"),
    Field("previous_handle_orientation", range(25, 29), "`handle_orientation` one step earlier"),
    Field("goal", range(36, 39), "where the handle is to go, m"),
)


def settled() -> Any:
    """The arm after it has followed its target to the start, which is the same for every door."""
    data = mujoco.MjData(MODEL)
    data.mocap_pos[0], data.mocap_quat[0], data.ctrl[:] = (0, 0.6, 0.2), (1, 0, 1, 0), (-1, 1)
    mujoco.mj_step(MODEL, data, 50 * SUBSTEPS)
    data.joint("doorjoint").qpos = data.joint("doorjoint").qvel = 0
    return data


def start_with(safe: jax.Array) -> Start:
    positions = jnp.asarray(MODEL.body_pos).at[SAFE, :2].set(safe)
    return Start(model={"body_pos": positions}, extra={"previous": jnp.zeros(18), "stepped": False})


def reset(key: jax.Array) -> Start:
    return start_with(jax.random.uniform(key, (2,), minval=jnp.array([0, 0.85]), maxval=jnp.array([0.1, 0.95])))


def control(sim: Sim, action: jax.Array) -> dict[str, jax.Array]:
    return {"mocap_step": 0.01 * action[None, :3], "ctrl": jnp.stack([action[3], -action[3]])}


def frame(sim: Sim) -> jax.Array:
    leaf = Rotation.from_quat(jnp.roll(sim.xquat[LEAF], -1))
    turned = (leaf * Rotation.from_quat(jnp.roll(HANDLE.quat, -1))).as_quat()
    turned *= jnp.sign(turned[jnp.abs(turned).argmax()])  # the sign that SciPy gives it from a matrix
    gap = jnp.clip(jnp.linalg.norm(sim.xpos[RIGHT] - sim.xpos[LEFT]) / 0.1, 0, 1)
    hand, handle = jnp.clip(sim.xpos[HAND], HAND_LOW, HAND_HIGH), sim.xpos[LEAF] + leaf.apply(jnp.asarray(HANDLE.pos))
    return jnp.concatenate([hand, gap[None], handle, turned, jnp.zeros(7)])


def update(before: Sim, action: jax.Array, after: Sim, key: jax.Array) -> dict[str, Any]:
    return {"previous": frame(before), "stepped": True}


def observe(sim: Sim) -> jax.Array:
    previous = jnp.where(sim.extra["stepped"], sim.extra["previous"], frame(sim))
    return jnp.concatenate([frame(sim), previous, sim.xpos[SAFE] + np.array([-0.3, -0.45, 0])])


def nearness(distance: jax.Array, free: float, margin: Any) -> jax.Array:
    """1 up to `free`, and 0.1 a `margin` further on."""
    return 1 / (1 + 9 * (jnp.maximum(distance - free, 0) / margin) ** 2)


def both(a: jax.Array, b: jax.Array) -> jax.Array:
    """Hamacher's product."""
    return a * b / jnp.maximum(a + b - a * b, 1e-30)


def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
    obs, angle = observe(after), -after.qpos[HINGE]
    hand, handle = obs[:3], obs[4:7]
    # Far from the handle the hand is to stay above a funnel, so that it comes down behind it.
    beyond = jnp.linalg.norm(hand[:2] - handle[:2] + np.array([0.05, 0])) - 0.12
    floor = jnp.where(beyond > 0, 0.04 * jnp.log(jnp.maximum(beyond, 1e-30)) + 0.4, 0.0)
    above = jnp.where(hand[2] >= floor, 1.0, nearness(floor - hand[2], 0.01, jnp.maximum(floor / 2, 1e-30)))
    ready = both(above, nearness(jnp.linalg.norm(hand - handle - np.array([0, 0.03, -0.01])), 0.06, 0.5))
    opened = 0.2 * (angle > np.pi / 90) + 0.8 * nearness(2 * np.pi / 3 - angle, 0.5, np.pi / 3)
    effort, success = (action[3] + 1) / 2, jnp.abs(handle[0] - obs[36]) <= 0.08
    return Feedback(
        native_reward=jnp.where(success, 10.0, 2 * both(ready, effort) + 8 * opened),
        terminated=False,
        score=success,
        milestones={"reach": jnp.linalg.norm(hand - handle) < 0.12, "open": success},
        info={"success": success, "near_object": ready, "grasp_reward": effort, "in_place_reward": opened},
    )


def for_mjx(model: Any) -> None:
    """MJX has no cylinder against a box or a mesh. Long cylinders become capsules, and flat ones boxes.

    Only the gripper and the wrist still collide, with the safe and the table: each pair costs time at every step.
    """
    kinds = mujoco.mjtGeom
    for geom in map(model.geom, range(model.ngeom)):
        body = int(geom.bodyid[0])
        gripping = model.body("right_l6").id <= body <= model.body("leftpad").id
        touched = body >= SAFE or body == model.body("tablelink").id
        solid = (geom.contype[0] or geom.conaffinity[0]) and geom.type[0] != int(kinds.mjGEOM_MESH)
        geom.contype, geom.conaffinity = int(bool(solid and gripping)), int(bool(solid and touched))
        if geom.type[0] == int(kinds.mjGEOM_CYLINDER):
            radius, half = geom.size[:2]
            long = half > radius
            geom.type = int(kinds.mjGEOM_CAPSULE if long else kinds.mjGEOM_BOX)
            geom.size = (radius, half - radius / 2, 0) if long else (0.89 * radius, 0.89 * radius, half)


def task(access: str) -> Task:
    return Task(
        goal=(
            "Pull the safe's door open by its handle, until the handle's x is within 0.08 m of the goal's. A step "
            "lasts 0.0125 s. Actions move the gripper's target by up to 0.01 m, and close (1) or open (-1) the claws."
        ),
        outcome="success at any step",
        horizon=500,
        fields=FIELDS,
        actions=Box(("x", "y", "z", "grip")),
        dynamics=Mujoco(
            MODEL,
            SUBSTEPS,
            reset,
            mjx_options={"iterations": 8, "ls_iterations": 12},
            mjx_edit=for_mjx,
            initial=settled(),
            control=control,
            mocap_bounds=((-0.5, 0.4, 0.05), (0.5, 1.0, 0.5)),
            update=update,
            current=True,
        ),
        observe=observe,
        feedback=feedback,
        milestones={"reach": "the gripper came within 0.12 m of the handle", "open": "the door was opened"},
        total="max",
    )
