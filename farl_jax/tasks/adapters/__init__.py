"""Other libraries' environments as tasks. Each module has `adapt(name, physics) -> (task, engine)`."""

import dataclasses
import importlib

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.evaluator import Evaluator, with_evaluator
from farl_jax.tasks.task import Task

LIBRARIES = ("brax", "gymnasium", "gymnax", "playground")


def adapt(task: str, physics: str) -> tuple[Task, str]:
    """For `LIBRARY:ID`."""
    library, _, name = task.partition(":")
    if library not in LIBRARIES:
        raise UserError(unknown("library", library, LIBRARIES))
    return importlib.import_module(f"{__name__}.{library}").adapt(name, physics)


def environment_task(env: str, *, goal: str | None = None, evaluator: Evaluator | None = None) -> Task:
    """`LIBRARY:ID` on its own engine, for a task file that gives it a goal and an evaluator."""
    task = adapt(env, "auto")[0]
    task = with_evaluator(task, evaluator) if evaluator else task
    return dataclasses.replace(task, goal=goal or task.goal)
