"""Compiles an MJCF model for `mujoco_task`, and gives it position or torque actuators if the task asks for them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import mujoco
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.actuators import require_ranges, set_servo_gains, with_joint_actuators
from farl_jax.tasks.mujoco_log import disable_default_log_file

disable_default_log_file()

Control = Literal["model", "position", "torque"]
_CHOICES = {"cone": mujoco.mjtCone, "integrator": mujoco.mjtIntegrator, "solver": mujoco.mjtSolver}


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


def simplify(spec: Any, collisions: Sequence[str] | None, options: Mapping[str, Any]) -> None:
    """Let only the named geoms collide, if any are named, and replace the model's options."""
    geoms = [geom.name for geom in spec.geoms if geom.name]
    if isinstance(collisions, str):
        raise UserError("`collisions` is a list of names, not a single string")
    for name in set(collisions or ()) - set(geoms):
        raise UserError(f"`collisions` names an {unknown('geom', name, geoms)}")
    for geom in spec.geoms:
        if collisions is not None and geom.name not in collisions:
            geom.contype = geom.conaffinity = 0
    known = [name for name in dir(spec.option) if not name.startswith("_")]
    for name, value in options.items():
        if name not in known:
            raise UserError(f"`options` has an {unknown('option', name, known)}")
        if isinstance(value, str) and name in _CHOICES:
            choices = {key.partition("_")[2].lower(): choice for key, choice in _CHOICES[name].__members__.items()}
            if value.lower() not in choices:
                raise UserError(f"`options` has an {unknown(name, value, choices)}")
            value = choices[value.lower()]
        try:
            setattr(spec.option, name, value)
        except (TypeError, ValueError) as error:
            raise UserError(f"MuJoCo's option {name} cannot be {value!r}") from error
    if not spec.option.timestep > 0:
        raise UserError(f"the model's timestep must be positive, not {spec.option.timestep}")


def controlled_model(
    spec: Any, control: Control, strength: float, servo: tuple[float, float] | None = None
) -> tuple[Any, np.ndarray]:
    """Compile a model with the actuators that `control` asks for, and return it with each action's index in `ctrl`."""
    if control not in get_args(Control):
        raise UserError(unknown("control", control, get_args(Control)))
    compiled = spec.compile()
    if control != "model":
        compiled, controls = with_joint_actuators(spec, compiled, control, strength)
    elif compiled.nu == 0:
        raise UserError('the model has no actuator; add it, or choose control="position" or control="torque"')
    else:
        controls = np.arange(compiled.nu)
    require_ranges(compiled, None if control == "model" else strength)
    if servo is not None:
        set_servo_gains(compiled, servo)
    return compiled, controls
