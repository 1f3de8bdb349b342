"""Compiles an MJCF model for `mujoco_task`, and gives it position or torque actuators if the task asks for them."""

import math
import os
from pathlib import Path
from typing import Any, Literal, get_args

import mujoco
import numpy as np

from farl_jax.errors import UserError, unknown

Control = Literal["model", "position", "torque"]
_SCALAR_JOINTS = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))


def read_model(model: str | os.PathLike[str]) -> tuple[Any, Any]:
    """Return the `MjSpec` and the compiled `MjModel` of an MJCF file, or of MJCF text."""
    is_text = isinstance(model, str) and model.lstrip().startswith("<")
    if not (is_text or Path(model).expanduser().is_file()):
        raise UserError(f"there is no model file {model}; for one beside the task file, use Path(__file__).parent")
    try:
        spec = mujoco.MjSpec.from_string(model) if is_text else mujoco.MjSpec.from_file(str(Path(model).expanduser()))
        return spec, spec.compile()
    except ValueError as error:
        raise UserError(f"MuJoCo cannot load {'the model' if is_text else model}: {error}") from error


def controlled_model(model: str | os.PathLike[str], control: Control, strength: float) -> Any:
    """Return the compiled model, with its own actuators if `control` is `model` and with new ones otherwise."""
    if control not in get_args(Control):
        raise UserError(unknown("control", control, get_args(Control)))
    spec, compiled = read_model(model)
    if control != "model":
        return _with_new_actuators(spec, compiled, control, strength)
    if compiled.nu == 0 or not compiled.actuator_ctrllimited.all():
        fault = "an actuator of the model has no ctrlrange" if compiled.nu else "the model has no actuator"
        raise UserError(f'{fault}; add it, or choose control="position" or control="torque"')
    return compiled


def _with_new_actuators(spec: Any, compiled: Any, control: Control, strength: float) -> Any:
    """Replace the model's actuators with motors or position servos, and compile it again.

    The new actuators go on the hinges and slides that had one, or on all of them if no joint had one. None exerts more
    than `strength`. A servo reaches that force when it is a tenth of its joint's range away from its target, and its
    joint is at least critically damped.
    """
    if not 0 < strength < math.inf:
        raise UserError(f"strength must be positive, not {strength}")
    actuated_ids = compiled.actuator_trnid[compiled.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT), 0].tolist()
    scalar_joints = [(joint, compiled.joint(joint.id)) for joint in spec.joints if int(joint.type) in _SCALAR_JOINTS]
    if not (
        joints := [(joint, built) for joint, built in scalar_joints if built.id in actuated_ids or not actuated_ids]
    ):
        raise UserError(f'control="{control}" needs a hinge or slide joint, and the model has none')
    for key in spec.keys:
        key.ctrl, key.act = [], []
    for actuator in list(spec.actuators):
        spec.delete(actuator)
    for joint, built in joints:
        joint.name = joint.name or f"joint_{built.id}"
        actuator = spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        actuator.gear[0], actuator.ctrllimited, actuator.forcelimited = 1, True, True
        actuator.ctrlrange = actuator.forcerange = [-strength, strength]
        if control == "torque":
            actuator.set_to_motor()
        elif built.limited[0]:
            actuator.set_to_position(kp=(stiffness := 10 * strength / np.ptp(built.range)))
            # The damping goes on the joint, because MJX and MuJoCo integrate a servo's own damping differently once
            # the servo reaches its force limit.
            critical = 2 * math.sqrt(stiffness * compiled.dof_M0[built.dofadr[0]])
            joint.damping[0] = max(built.damping[0], critical)
            actuator.ctrlrange = built.range
        else:
            raise UserError(f'control="position" needs a range for the joint {joint.name}')
    if control == "position":
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST  # It stays stable under that damping.
    return spec.compile()
