"""Compiles an MJCF model for `mujoco_task`, and gives it position or torque actuators if the task asks for them."""

import os
from pathlib import Path
from typing import Any, Literal, get_args

import mujoco
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.actuators import require_ranges, with_joint_actuators
from farl_jax.tasks.mujoco_log import disable_default_log_file

disable_default_log_file()

Control = Literal["model", "position", "torque"]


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


def controlled_model(model: str | os.PathLike[str], control: Control, strength: float) -> tuple[Any, np.ndarray]:
    """Return the compiled model with the actuators that `control` asks for, and the index in `ctrl` of each action."""
    if control not in get_args(Control):
        raise UserError(unknown("control", control, get_args(Control)))
    spec, compiled = read_model(model)
    if control != "model":
        compiled, controls = with_joint_actuators(spec, compiled, control, strength)
        require_ranges(compiled, strength)
        return compiled, controls
    if compiled.nu == 0:
        raise UserError('the model has no actuator; add it, or choose control="position" or control="torque"')
    require_ranges(compiled, None)
    return compiled, np.arange(compiled.nu)
