"""Moves an arm's site in space, by turning a small displacement into new targets for its position servos."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.action_modes import Controller, EndEffector
from farl_jax.tasks.actuators import servo_joints

_DAMPING = 1e-3  # The damping of the least squares, which bounds the joints' motion near a singularity.


def end_effector_controller(
    mode: EndEffector, model: Any, initial: Any, names: tuple[str, ...], controls: np.ndarray, home: np.ndarray
) -> Controller:
    """Return the controller for `EndEffector` actions.

    The kinematics are those of the targets and not of the measured angles, so a load does not make the target drift.

    Args:
        mode: The site, the step and the bounds.
        model: The `MjModel`.
        initial: The `MjData` from which episodes start.
        names: The names of the controls, in the order of the targets.
        controls: The index in `ctrl` of each target.
        home: The targets at an episode's start.
    """
    joints = _chain(model, mode.site)
    target_of = {joint: int(np.flatnonzero(controls == control)[0]) for control, joint in servo_joints(model).items()}
    if not joints or any(j not in target_of or model.jnt_type[j] != mujoco.mjtJoint.mjJNT_HINGE for j in joints):
        raise UserError(f"EndEffector needs a hinge with a position servo at each joint that carries {mode.site!r}")
    try:
        low, high = (np.broadcast_to(np.asarray(bound, np.float32), 3) for bound in (mode.low, mode.high))
    except (TypeError, ValueError) as error:
        raise UserError("an EndEffector's `low` and `high` must each be one number or three") from error
    if not (0 < mode.step < np.inf and (low <= high).all()):
        raise UserError("an EndEffector's `step` must be positive, and its `low` at most its `high`")
    arm = np.array([target_of[joint] for joint in joints])
    others = np.setdiff1d(np.arange(len(controls)), arm)
    ranges, data = model.actuator_ctrlrange[controls[others]], mujoco.MjData(model)
    data.qpos[:] = initial.qpos
    data.qpos[model.jnt_qposadr[joints]] = home[arm]
    mujoco.mj_kinematics(model, data)
    axes, anchors, site = data.xaxis[joints].copy(), data.xanchor[joints].copy(), data.site(mode.site).xpos.copy()

    def targets(present: jax.Array, action: jax.Array) -> jax.Array:
        position, turn, jacobian = _pose(axes, anchors, site, present[arm] - home[arm])
        wanted = jnp.clip(position + mode.step * action[:3], low, high)
        # The second part is the small rotation that undoes `turn`.
        error = jnp.concatenate([wanted - position, (turn.T - turn)[[2, 0, 1], [1, 2, 0]] / 2])
        change = jacobian.T @ jnp.linalg.solve(jacobian @ jacobian.T + _DAMPING * jnp.eye(6), error)
        return present.at[arm].add(change).at[others].set(ranges.mean(axis=1) + action[3:] * np.ptp(ranges, 1) / 2)

    words = f"The first three actions move {mode.site} along x, y and z, by up to {mode.step:g} m in a step."
    words += " The others each span an actuator's range." * bool(len(others))
    return Controller((*(f"move_{axis}" for axis in "xyz"), *(names[i] for i in others)), targets, words)


def compensate_gravity(spec: Any, model: Any, site: str) -> None:
    """Let the arm's actuators carry its weight, so that the site does not sag below its target.

    `model` is the compiled `spec`, which this function changes.
    """
    if not (joints := _chain(model, site)):
        return
    carried = {int(model.jnt_bodyid[joints[0]])}
    for body in range(model.nbody):  # A parent comes before its children.
        if model.body_parentid[body] in carried:
            carried.add(body)
    for element in spec.bodies:
        element.gravcomp = 1.0 if element.id in carried else element.gravcomp
    for element in spec.joints:
        element.actgravcomp = element.id in joints or element.actgravcomp


def _chain(model: Any, site: str) -> list[int]:
    """Return the joints between the world and a site, in that order."""
    sites = [model.site(i).name for i in range(model.nsite)]
    if site not in sites:
        raise UserError(f"EndEffector names an {unknown('site', site, filter(None, sites))}")
    joints, body = list[int](), model.site(site).bodyid[0]
    while body:
        joints, body = [*np.flatnonzero(model.jnt_bodyid == body).tolist(), *joints], model.body_parentid[body]
    return joints


def _pose(axes: np.ndarray, anchors: np.ndarray, site: np.ndarray, angles: jax.Array) -> tuple[jax.Array, ...]:
    """Return a site's position, its rotation from a reference pose, and its Jacobian of shape [6, joints].

    `axes`, `anchors` and `site` are in the world's frame at the reference pose, from which the `angles` count.
    """

    def apply(matrix: jax.Array, vector: Any) -> jax.Array:
        return jnp.sum(matrix * vector[None], axis=1)

    turn, shift, moved_axes, moved_anchors = jnp.eye(3), jnp.zeros(3), [], []
    for axis, anchor, angle in zip(axes, anchors, angles, strict=True):
        moved_axes.append(apply(turn, axis))
        moved_anchors.append(apply(turn, anchor) + shift)
        cross = np.cross(np.eye(3), axis)
        turn = turn @ (np.eye(3) + jnp.sin(angle) * cross + (1 - jnp.cos(angle)) * (cross @ cross))  # Rodrigues
        shift = moved_anchors[-1] - apply(turn, anchor)
    position, spins = apply(turn, site) + shift, jnp.stack(moved_axes)
    return position, turn, jnp.hstack([jnp.cross(spins, position[None] - jnp.stack(moved_anchors)), spins]).T
