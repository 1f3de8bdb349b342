"""AdroitHandRelocate-v2, with the FARL paper's milestones. The model files are Gymnasium-Robotics' own."""

import jax
import jax.numpy as jnp
import mujoco

from farl_jax.tasks import Box, Feedback, Field, Mujoco, Sim, Start, Task
from farl_jax.tasks.extras import package_folder

XML = package_folder("gymnasium_robotics", extra="hand") / "envs/assets/adroit_hand/adroit_relocate.xml"
MODEL = mujoco.MjModel.from_xml_path(str(XML))
BALL, PALM, TARGET = MODEL.body("Object").id, MODEL.site("S_grasp").id, MODEL.site("target").id
HELD = 5  # steps in a row for which a milestone's condition must hold
MILESTONES = {
    "reach": "the palm was within 0.1 m of the ball, for five steps in a row",
    "lift": "the ball was above 0.04 m and within 0.12 m of the palm, likewise",
    "transport": "the lifted ball was within 0.15 m of the target, likewise",
    "relocate": "the ball was within 0.1 m of the target, likewise",
}
FIELDS = (
    Field("arm", range(6), "the forearm's three slides, m, and three hinges, rad"),
    Field("fingers", range(6, 30), "2 wrist and 22 finger joints, from the first finger to the thumb, rad"),
    Field("palm_from_ball", range(30, 33), "the palm's position less the ball's, m"),
    Field("palm_from_target", range(33, 36), "the palm's position less the target's, m"),
    Field("ball_from_target", range(36, 39), "the ball's position less the target's, m"),
)
FURTHER_FIELDS = (
    Field("arm_velocities", range(39, 45), "as `arm`, a second"),
    Field("finger_velocities", range(45, 69), "as `fingers`, a second"),
    Field("ball_velocities", range(69, 75), "the ball's three slides, m/s, and three hinges, rad/s"),
    Field("palm", range(75, 78), "the palm's position, m"),
    Field("ball", range(78, 81), "the ball's position, m; on the table its height is 0.035"),
    Field("target", range(81, 84), "the target's position, m"),
)


def start_with(ball: jax.Array, target: jax.Array) -> Start:
    bodies, sites = jnp.asarray(MODEL.body_pos), jnp.asarray(MODEL.site_pos)
    moved = {"body_pos": bodies.at[BALL, :2].set(ball), "site_pos": sites.at[TARGET].set(target)}
    return Start(model=moved, extra=jnp.zeros(len(MILESTONES), jnp.int32))


def reset(key: jax.Array) -> Start:
    low, high = jnp.array([[-0.15, -0.15, -0.2, -0.2, 0.15], [0.15, 0.3, 0.2, 0.2, 0.35]])
    drawn = jax.random.uniform(key, (5,), minval=low, maxval=high)
    return start_with(drawn[:2], drawn[2:])


def offsets(sim: Sim) -> jax.Array:
    palm, ball, target = sim.site_xpos[PALM], sim.xpos[BALL], sim.site_xpos[TARGET]
    return jnp.stack([palm - ball, palm - target, ball - target])


def update(before: Sim, action: jax.Array, after: Sim, key: jax.Array) -> jax.Array:
    """For how many steps each milestone's condition has now held."""
    to_ball, _, to_go = jnp.linalg.norm(offsets(after), axis=1)
    lifted = (after.xpos[BALL, 2] > 0.04) & (to_ball < 0.12)
    return jnp.stack([to_ball < 0.1, lifted, lifted & (to_go < 0.15), to_go < 0.1]) * (before.extra + 1)


def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
    to_ball, to_target, to_go = jnp.linalg.norm(offsets(after), axis=1)
    carrying = (after.xpos[BALL, 2] > 0.04) * (1 - 0.5 * to_target - 0.5 * to_go)
    return Feedback(
        native_reward=-0.1 * to_ball + carrying + 10.0 * (to_go < 0.1) + 20.0 * (to_go < 0.05),
        terminated=False,
        score=after.extra[-1] >= HELD,
        milestones=dict(zip(MILESTONES, after.extra >= HELD, strict=True)),
        info={"success": to_go < 0.1},
    )


def task(access: str) -> Task:
    def observe(sim: Sim) -> jax.Array:
        further = [sim.qvel, sim.site_xpos[PALM], sim.xpos[BALL], sim.site_xpos[TARGET]]
        return jnp.concatenate([sim.qpos[:30], offsets(sim).ravel(), *(further if access == "available" else [])])

    return Task(
        goal=(
            "Pick the ball up from the table, and hold it within 0.1 m of the target for five steps. A step lasts "
            "0.01 s. Each action is a joint's target, from the low (-1) to the high (1) end of its range."
        ),
        outcome="success",
        horizon=200,
        fields=FIELDS + (FURTHER_FIELDS if access == "available" else ()),
        actions=Box(tuple(MODEL.actuator(i).name for i in range(MODEL.nu))),
        # MJX has no no-slip solver, and would ignore the model's 20 iterations of it without a word.
        dynamics=Mujoco(
            MODEL, 5, reset, {"iterations": 6, "ls_iterations": 8, "noslip_iterations": 0}, scaled=True, update=update
        ),
        observe=observe,
        feedback=feedback,
        milestones=MILESTONES,
        total="max",
    )
