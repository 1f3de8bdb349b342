"""Defines what the actions of a `mujoco_task` can mean, other than points in the actuators' ranges.

Each mode turns an action and the present targets of the actuators into their next targets, in the actuators' own units.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError


class Controller(NamedTuple):
    """An action mode that has been fitted to a model.

    Attributes:
        names: The name of each entry of an action.
        targets: A function `targets(present, action)` that returns the next targets, before they are clipped.
        words: A sentence for the task's goal that says what the actions mean.
    """

    names: tuple[str, ...]
    targets: Callable[[jax.Array, jax.Array], jax.Array]
    words: str


@dataclass(frozen=True)
class Offsets:
    """Actions are offsets from the keyframe's controls, so that the zero action holds the keyframe's pose.

    Attributes:
        scale: The offset at an action of 1, in each actuator's unit such as rad, as one number or one per action.
    """

    scale: Any


@dataclass(frozen=True)
class Increments:
    """Actions move the actuators' targets, so that the zero action holds the present pose.

    Attributes:
        scale: The change in one step at an action of 1, in each actuator's unit, as one number or one per action.
    """

    scale: Any


@dataclass(frozen=True)
class EndEffector:
    """The first three actions move a site along x, y and z, and the site keeps the keyframe's orientation.

    The position servos between the world and the site follow by inverse kinematics, and gravity is compensated, as on
    most real arms. Each other actuator, such as a gripper, has one more action, which spans its range.

    Attributes:
        site: The name of the site.
        step: The distance in m that the site's target moves in one step, along an axis whose action is 1.
        low: The least x, y and z of the site's target.
        high: The greatest.
    """

    site: str
    step: float
    _: KW_ONLY
    low: Any = -np.inf
    high: Any = np.inf


ActionMode = Offsets | Increments | EndEffector


def joint_controller(mode: Offsets | Increments, names: tuple[str, ...], home: np.ndarray) -> Controller:
    """Return the controller with one action per actuator. `names` and `home` are in the order of the actions."""
    try:
        scale = np.broadcast_to(np.asarray(mode.scale, np.float32), home.shape)
    except (TypeError, ValueError) as error:
        raise UserError(f"the actions' scale must be one number or {len(home)}, not {mode.scale!r}") from error
    if not (np.isfinite(scale).all() and (scale > 0).all()):
        raise UserError(f"the actions' scale must be positive, not {mode.scale!r}")
    if isinstance(mode, Offsets):
        words = f"An action offsets the actuators' targets from the starting pose, by up to {scale.max():g}."
        return Controller(names, lambda _, action: jnp.asarray(home) + scale * action, words)
    words = f"An action moves the actuators' targets, by up to {scale.max():g} in a step."
    return Controller(names, lambda present, action: present + scale * action, words)
