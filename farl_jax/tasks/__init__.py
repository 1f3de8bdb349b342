"""The public API for defining a task.

A task file imports these names, and defines a function `task(access)` that returns a `Task`.
"""

from typing import TYPE_CHECKING, Any

from farl_jax.tasks.action_modes import EndEffector, Increments, Offsets
from farl_jax.tasks.adapters import environment_task
from farl_jax.tasks.conditions import Command, Pushes
from farl_jax.tasks.dynamics import Functions, Mujoco, Sim, Start
from farl_jax.tasks.evaluator import Evaluator
from farl_jax.tasks.extras import menagerie
from farl_jax.tasks.interface import Box, Discrete, Field
from farl_jax.tasks.metrics import Metric
from farl_jax.tasks.task import Feedback, Task

if TYPE_CHECKING:
    from farl_jax.tasks.mjcf import mujoco_task

__all__ = [
    "Box",
    "Command",
    "Discrete",
    "EndEffector",
    "Evaluator",
    "Feedback",
    "Field",
    "Functions",
    "Increments",
    "Metric",
    "Mujoco",
    "Offsets",
    "Pushes",
    "Sim",
    "Start",
    "Task",
    "environment_task",
    "menagerie",
    "mujoco_task",
]


def __getattr__(name: str) -> Any:
    """Import `mujoco_task` on first use, so that the worker that checks programs does not load MuJoCo."""
    if name != "mujoco_task":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from farl_jax.tasks.mjcf import mujoco_task

    return mujoco_task
