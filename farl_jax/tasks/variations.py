"""Fixes physical values of a MuJoCo task, such as a mass or the delay, in order to test a policy under them."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import jax
import mujoco

from farl_jax.errors import UserError
from farl_jax.tasks.dynamics import Mujoco, Start
from farl_jax.tasks.loading import build_task
from farl_jax.tasks.randomisation import random_reset
from farl_jax.tasks.task import LoadedTask


def varied(task: LoadedTask, values: Mapping[str, Any]) -> LoadedTask:
    """Return the task with these values in every episode, in place of its own or of those that it would draw.

    A key is `delay`, in seconds, or one that `mujoco_task` takes in `randomise`.
    """
    if not values:
        return task
    if not isinstance(original := task.definition.dynamics, Mujoco):
        raise UserError(f"`vary` needs a task that is defined on a MuJoCo model, and {task.name} is not")
    ranges = {name: (value, value) for name, value in values.items()}
    if (delay := ranges.pop("delay", original.delay)) and not isinstance(delay[0], numbers.Real):
        raise UserError(f"vary.delay must be in seconds, not {delay[0]!r}")
    overwrite = random_reset(original.model, original.initial or mujoco.MjData(original.model), ranges)

    def reset(key: jax.Array) -> Start:
        return overwrite(key, dataclasses.replace(original, delay=None).start(key))

    definition = dataclasses.replace(task.definition, dynamics=dataclasses.replace(original, reset=reset, delay=delay))
    return build_task(task.name, task.digest, definition, task.interface.access, task.physics)
