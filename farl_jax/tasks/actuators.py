"""Turns a MuJoCo model's actuators into actions, and replaces those on its joints with motors or position servos.

One actuator can have several controls, or none, so MuJoCo numbers actuators and the entries of `ctrl` separately.
"""

import math
from typing import Any, Literal

import mujoco
import numpy as np

from farl_jax.errors import UserError

JointControl = Literal["position", "torque"]
_SCALAR_JOINTS = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))
_JOINT, _JOINT_IN_PARENT = int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
_ACTUATOR = int(mujoco.mjtObj.mjOBJ_ACTUATOR)


def control_names(model: Any) -> list[str]:
    """Return a name for each entry of `ctrl`: its actuator's, followed by the input's if the actuator has several."""
    return [
        _actuator_name(model, i) + (f"_{mujoco.mj_actuatorInputName(model, i, k) or k}" if count > 1 else "")
        for i, count in enumerate(model.actuator_ctrlnum)
        for k in range(count)
    ]


def require_ranges(model: Any, strength: float | None) -> None:
    """Make sure that each control has a range onto which an action can be mapped, or raise a `UserError`.

    A muscle without a range gets [0, 1], to which MuJoCo clips its control anyway. If `strength` is given, a motor
    without a range gets the one in which it exerts at most that force.
    """
    owners = np.repeat(np.arange(model.nactuator), model.actuator_ctrlnum)
    for control in np.flatnonzero(~model.actuator_ctrllimited.astype(bool)):
        i = owners[control]
        if model.actuator_dyntype[i] == int(mujoco.mjtDyn.mjDYN_MUSCLE):
            model.actuator_ctrlrange[control] = 0, 1
        elif strength and (force := _motor_force(model, i)):
            model.actuator_ctrlrange[control] = -strength / force, strength / force
        else:
            attribute = "ctrlrange"
            if control > model.actuator_ctrladr[i]:  # A PID servo's further inputs have attributes of their own.
                attribute = {"vel": "velrange", "ff": "ffrange"}.get(
                    mujoco.mj_actuatorInputName(model, i, control - model.actuator_ctrladr[i]), attribute
                )
            other_way = ', or choose control="position" or control="torque"' if _is_replaceable(model, i) else ""
            raise UserError(
                f"the model's actuator {_actuator_name(model, i)!r} has no {attribute} onto which to map an action; "
                f"add one{other_way}"
            )
        model.actuator_ctrllimited[control] = True


def with_joint_actuators(spec: Any, original: Any, control: JointControl, strength: float) -> tuple[Any, np.ndarray]:
    """Replace the actuators on hinges and slides with motors or position servos, and keep all the others.

    Args:
        spec: The model's `MjSpec`, which is changed in place.
        original: The `MjModel` that `spec` compiles to before the change.
        control: `torque` for motors, or `position` for servos.
        strength: The largest force of a new actuator.

    Returns:
        The new `MjModel`, and the index in its `ctrl` of each action. The new actuators' actions come first.
    """
    if not 0 < strength < math.inf:
        raise UserError(f"strength must be positive, not {strength}")
    replaced = {
        i: int(original.actuator_trnid[i, 0]) for i in range(original.nactuator) if _is_replaceable(original, i)
    }
    kept = [i for i in range(original.nactuator) if i not in replaced]
    if not (joint_ids := _joints_to_actuate(original, replaced)):
        other_way = '; choose control="model" to use its own actuators' if original.nu else ""
        raise UserError(f'control="{control}" needs a hinge or slide joint, and the model has none{other_way}')
    # Deleting an element renumbers the others, so they are looked up first.
    joints, actuators = {joint.id: joint for joint in spec.joints}, list(spec.actuators)
    for key in spec.keys:
        key.ctrl, key.act = [], []
    for i, joint_id in replaced.items():
        _move_inertia_and_damping(actuators[i], joints[joint_id])
        spec.delete(actuators[i])
    for i in kept:
        actuators[i].name = actuators[i].name or _unused_name(spec, _actuator_name(original, i))
    added = {i: _add_actuator(spec, original, joints[i], i, control, strength) for i in joint_ids}
    for i, joint_id in replaced.items():
        if original.actuator_delay[i]:
            added[joint_id].delay = original.actuator_delay[i]
            added[joint_id].nsample, added[joint_id].interp = original.actuator_history[i]
    _redirect_references(spec, {original.actuator(i).name: added[joint].name for i, joint in replaced.items()})
    if control == "position":
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST  # It stays stable under the servos' damping.
    try:
        model = spec.compile()
    except ValueError as error:
        raise UserError(f'MuJoCo cannot give the model control="{control}"; choose control="model": {error}') from error
    _restore_keyframes(model, original, kept, joint_ids if control == "position" else [])
    return model, np.roll(np.arange(model.nu), len(joint_ids))


def servo_joints(model: Any) -> dict[int, int]:
    """Return the joint of each position servo on a hinge or a slide, by the servo's index in `ctrl`."""
    return {int(model.actuator_ctrladr[i]): int(model.actuator_trnid[i, 0]) for i in _servos(model)}


def resting_controls(model: Any, data: Any) -> np.ndarray:
    """Return the controls that hold the pose in `data`: its own or, if it has none, those that aim servos at it."""
    controls = data.ctrl.copy()
    for control, joint in servo_joints(model).items() if not controls.any() else ():
        controls[control] = data.qpos[model.jnt_qposadr[joint]]
    return controls


def set_servo_gains(model: Any, gains: tuple[float, float]) -> None:
    """Give all position servos the stiffness and the damping `(kp, kd)`. The damping replaces their joints' own."""
    if not (np.shape(gains) == (2,) and 0 < gains[0] < math.inf and 0 <= gains[1] < math.inf):
        raise UserError(f"`servo` must be a positive stiffness and a damping, such as (35, 0.5), not {gains!r}")
    if not (servos := _servos(model)):
        raise UserError('`servo` needs position servos, and the model has none; choose control="position"')
    model.actuator_gainprm[servos, 0], model.actuator_biasprm[servos, 1:3] = gains[0], (-gains[0], 0)
    model.dof_damping[model.jnt_dofadr[model.actuator_trnid[servos, 0]]] = gains[1]


def _servos(model: Any) -> list[int]:
    """Return the actuators whose control is the position of a hinge or a slide."""
    return [
        i
        for i in range(model.nactuator)
        if _is_replaceable(model, i)
        and model.actuator_biastype[i] == int(mujoco.mjtBias.mjBIAS_AFFINE)
        and model.actuator_gainprm[i, 0] == -model.actuator_biasprm[i, 1] != 0
        and model.actuator_gear[model.actuator_outadr[i], 0] == 1
        and not model.actuator_actnum[i]
    ]


def _actuator_name(model: Any, i: int) -> str:
    return model.actuator(i).name or f"actuator_{i}"


def _unused_name(spec: Any, name: str) -> str:
    """Return `name`, with a number appended if an actuator already has it."""
    taken, candidate, number = {actuator.name for actuator in spec.actuators}, name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def _motor_force(model: Any, i: int) -> float:
    """Return the force that actuator `i` exerts per unit of control, or 0 if it is not a plain motor."""
    is_motor = (
        model.actuator_gaintype[i] == int(mujoco.mjtGain.mjGAIN_FIXED)
        and model.actuator_biastype[i] == int(mujoco.mjtBias.mjBIAS_NONE)
        and model.actuator_dyntype[i] != int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
        and model.actuator_plugin[i] < 0
    )
    gear = np.linalg.norm(model.actuator_gear[model.actuator_outadr[i]])
    return float(abs(model.actuator_gainprm[i, 0]) * gear) if is_motor else 0.0


def _is_replaceable(model: Any, i: int) -> bool:
    """Tell whether actuator `i` takes a control and acts directly on a hinge or a slide."""
    return bool(
        model.actuator_ctrlnum[i]
        and model.actuator_trntype[i] in (_JOINT, _JOINT_IN_PARENT)
        and model.jnt_type[model.actuator_trnid[i, 0]] in _SCALAR_JOINTS
    )


def _joints_to_actuate(model: Any, replaced: dict[int, int]) -> list[int]:
    """Return the joints that get a new actuator, in the order of their actions.

    They are the hinges and slides that an actuator names as its `joint`, or all of them if there are none, followed by
    those that are only named as a `jointinparent`. `replaced` maps each replaced actuator to its joint.
    """
    direct = sorted({joint for i, joint in replaced.items() if model.actuator_trntype[i] == _JOINT})
    first = direct or np.flatnonzero(np.isin(model.jnt_type, _SCALAR_JOINTS)).tolist()
    return [*first, *sorted(set(replaced.values()) - set(first))]


def _move_inertia_and_damping(actuator: Any, joint: Any) -> None:
    """Add an actuator's rotor inertia and passive damping to its joint's, so that they outlast the actuator."""
    joint.armature += actuator.armature * actuator.gear[0] ** 2
    joint.damping += actuator.damping * actuator.gear[0] ** 2


def _add_actuator(spec: Any, original: Any, joint: Any, joint_id: int, control: JointControl, strength: float) -> Any:
    """Add a motor or a position servo to a joint, and return it. It exerts at most `strength`.

    A servo reaches that force when it is a tenth of its joint's range away from its target, and its joint is at least
    critically damped.
    """
    built, joint.name = original.joint(joint_id), joint.name or f"joint_{joint_id}"
    actuator = spec.add_actuator(name=_unused_name(spec, joint.name), target=joint.name, trntype=_JOINT)
    actuator.gear[0], actuator.ctrllimited, actuator.forcelimited = 1, True, True
    actuator.ctrlrange = actuator.forcerange = [-strength, strength]
    # The model's default class may have set these for its own actuators.
    actuator.armature, actuator.damping[:], actuator.actlimited, actuator.actrange = 0, 0, False, [0, 0]
    if control == "torque":
        actuator.set_to_motor()
    elif built.limited[0]:
        actuator.set_to_position(kp=(stiffness := 10 * strength / np.ptp(built.range)))
        # The damping goes on the joint, because MJX and MuJoCo integrate a servo's own damping differently once the
        # servo reaches its force limit.
        critical = 2 * math.sqrt(stiffness * original.dof_M0[built.dofadr[0]])
        joint.damping[0] = max(joint.damping[0], critical)
        actuator.ctrlrange = built.range
    else:
        raise UserError(f'control="position" needs a range for the joint {joint.name}')
    return actuator


def _redirect_references(spec: Any, new_names: dict[str, str]) -> None:
    """Make the sensors and custom tuples that refer to a replaced actuator refer to its replacement."""

    def redirected(kind: Any, name: str) -> str:
        return new_names.get(name, name) if int(kind) == _ACTUATOR else name

    for sensor in spec.sensors:
        sensor.objname = redirected(sensor.objtype, sensor.objname)
        sensor.refname = redirected(sensor.reftype, sensor.refname)
    for group in spec.tuples:
        group.objname = list(map(redirected, group.objtype, group.objname))


def _restore_keyframes(model: Any, original: Any, kept: list[int], servoed: list[int]) -> None:
    """Copy the kept actuators' controls and activations into each keyframe, and aim new servos at its pose.

    In `model` the kept actuators come first and the new ones last, and only the kept ones have activations.
    """
    controls = [original.actuator_ctrladr[i] + k for i in kept for k in range(original.actuator_ctrlnum[i])]
    activations = [original.actuator_actadr[i] + k for i in kept for k in range(original.actuator_actnum[i])]
    model.key_ctrl[:, : len(controls)] = original.key_ctrl[:, controls]
    model.key_act[:] = original.key_act[:, activations]
    if servoed:
        model.key_ctrl[:, len(controls) :] = model.key_qpos[:, model.jnt_qposadr[servoed]]
