"""Tests whether a free-standing robot stays upright under the zero action, which is about what a new policy does."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.tasks.dynamics import Mujoco, Physics
from farl_jax.tasks.interface import Box
from farl_jax.tasks.task import LoadedTask

_STARTS, _SECONDS = 4, 3.0
_TOPPLED = 45.0  # A robot has toppled when it has tilted by this many degrees from its starting pose.


def toppling_warnings(task: LoadedTask) -> list[str]:
    """Return a warning for each robot with a free base that the zero action throws over from most starts."""
    dynamics, space = task.definition.dynamics, task.interface.actions
    if not (isinstance(dynamics, Mujoco) and isinstance(space, Box) and (bases := _bases(dynamics.model))):
        return []
    keys, active = jax.random.split(jax.random.key(0), _STARTS), jnp.ones(_STARTS, bool)
    actions = jnp.tile(space.from_policy(jnp.zeros(space.size)), (_STARTS, 1))

    def step(physics: Physics, _: None) -> tuple[Physics, jax.Array]:
        return task.simulator.step(physics, actions, keys, active), physics.state.xquat[:, np.array(bases)]

    steps = min(task.definition.horizon, round(_SECONDS / dynamics.step_seconds)) + 1
    turns = jax.jit(lambda: jax.lax.scan(step, task.simulator.reset(keys, active), length=steps)[1])()
    w, x, y, z = np.moveaxis(np.asarray(turns), -1, 0)
    up = np.stack([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)])  # In the base's own frame.
    toppled = (np.sum(up * up[:, :1], axis=0) < np.cos(np.radians(_TOPPLED))).any(axis=0).mean(axis=0) > 0.5
    return [
        f"the zero action throws `{dynamics.model.body(base).name}` over within {_SECONDS:g} s. If the robot should "
        "stand, give `mujoco_task` a `keyframe` and `actions=Offsets(...)`, so that zero holds that pose"
        for base in np.array(bases)[toppled]
    ]


def _bases(model: mujoco.MjModel) -> list[int]:
    """Return the bodies that have a free joint and carry an actuated joint."""
    actuated = model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT, 0]
    free = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    return np.intersect1d(free, model.body_rootid[model.jnt_bodyid[actuated]]).tolist()
