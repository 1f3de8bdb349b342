"""An MJCF model, compiled with the kind of control that a task asks for."""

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
    """The `MjSpec` and `MjModel` of a file, or of its text."""
    text = isinstance(model, str) and model.lstrip().startswith("<")
    if not (text or Path(model).expanduser().is_file()):
        raise UserError(f"there is no model file {model}; for one beside the task file, use Path(__file__).parent")
    try:
        spec = mujoco.MjSpec.from_string(model) if text else mujoco.MjSpec.from_file(str(Path(model).expanduser()))
        return spec, spec.compile()
    except ValueError as error:
        raise UserError(f"MuJoCo cannot load {'the model' if text else model}: {error}") from error


def controlled_model(model: str | os.PathLike[str], control: Control, strength: float) -> Any:
    if control not in get_args(Control):
        raise UserError(unknown("control", control, get_args(Control)))
    spec, compiled = read_model(model)
    if control != "model":
        return _actuated(spec, compiled, control, strength)
    if compiled.nu == 0 or not compiled.actuator_ctrllimited.all():
        fault = "an actuator of the model has no ctrlrange" if compiled.nu else "the model has no actuator"
        raise UserError(f'{fault}; add it, or choose control="position" or control="torque"')
    return compiled


def _actuated(spec: Any, compiled: Any, control: Control, strength: float) -> Any:
    """New actuators on the joints that had one, or else on every hinge and slide. None exerts more than `strength`.

    A servo reaches that at a tenth of its joint's range from its target, and its joint is critically damped.
    """
    if not 0 < strength < math.inf:
        raise UserError(f"strength must be positive, not {strength}")
    driven = compiled.actuator_trnid[compiled.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT), 0].tolist()
    scalar = [(joint, compiled.joint(joint.id)) for joint in spec.joints if int(joint.type) in _SCALAR_JOINTS]
    if not (joints := [(joint, built) for joint, built in scalar if built.id in driven or not driven]):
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
            # On the joint: where a servo's own damping meets its force limit, MJX and MuJoCo integrate it differently.
            critical = 2 * math.sqrt(stiffness * compiled.dof_M0[built.dofadr[0]])
            joint.damping[0] = max(built.damping[0], critical)
            actuator.ctrlrange = built.range
        else:
            raise UserError(f'control="position" needs a range for the joint {joint.name}')
    if control == "position":
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST  # stable under that damping
    return spec.compile()
