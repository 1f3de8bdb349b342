"""Turns other libraries' environments into tasks.

Each library has a module with a function `adapt(name, physics)`, which returns the task and the name of its engine.
"""

import dataclasses
import importlib

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.environment_identity import note_environment
from farl_jax.tasks.evaluator import Evaluator, with_evaluator
from farl_jax.tasks.task import Task

LIBRARIES = ("brax", "gymnasium", "gymnax", "playground")


def adapt(task: str, physics: str) -> tuple[Task, str]:
    """Return the task that `LIBRARY:ID` names, and the name of its engine. Only that library's adapter is imported."""
    library, _, name = task.partition(":")
    if library not in LIBRARIES:
        raise UserError(unknown("library", library, LIBRARIES))
    definition, engine = importlib.import_module(f"{__name__}.{library}").adapt(name, physics)
    note_environment(definition, task)
    return definition, engine


def environment_task(env: str, *, goal: str | None = None, evaluator: Evaluator | None = None) -> Task:
    """Turn another library's environment into a task, so that a task file can give it a goal and an evaluator.

    Args:
        env: The environment, as `LIBRARY:ID`. The library is `brax`, `gymnasium`, `gymnax` or `playground`.
        goal: What the policy should achieve, in words. The default is to earn a high return.
        evaluator: The measure by which episodes are scored. The default is the environment's own return.

    Returns:
        The task, which runs on the environment's default physics engine.
    """
    task = adapt(env, "auto")[0]
    task = with_evaluator(task, evaluator) if evaluator else task
    return dataclasses.replace(task, goal=goal or task.goal)
