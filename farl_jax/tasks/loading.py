"""From a task's name or file to a task that is ready to run."""

import functools
import hashlib
import os
import runpy
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np

from farl_jax.bundled import bundled
from farl_jax.errors import UserError, unknown
from farl_jax.tasks.dynamics import Functions, JaxSimulator, Simulator
from farl_jax.tasks.interface import Access, Interface
from farl_jax.tasks.task import LoadedTask, Task

ENGINES = ("auto", "native", "mjx")


def builtin_tasks() -> list[str]:
    return sorted(path.stem for path in bundled("envs").glob("*.py"))


def load_task(task: str | os.PathLike[str], access: Access = "withheld", physics: str = "auto") -> LoadedTask:
    """Load a built-in task by name, or a task file by path.

    `physics=auto` is native MuJoCo on a CPU and MJX elsewhere. A pure JAX task ignores it.
    """
    if access not in get_args(Access):
        raise UserError(unknown("access", access, get_args(Access)))
    if physics not in ENGINES:
        raise UserError(unknown("physics", physics, ENGINES))
    if physics == "auto":
        physics = "native" if jax.default_backend() == "cpu" else "mjx"
    name = os.fspath(task)
    if name in builtin_tasks():
        path = bundled("envs") / f"{name}.py"
    elif not name.endswith(".py"):
        raise UserError(unknown("task", name, builtin_tasks()) + " A task file's path ends in .py.")
    elif not (path := Path(name).expanduser()).is_file():
        raise UserError(f"there is no task file {name}")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
    return _load(path.resolve(), digest, access, physics)


@functools.cache  # compiled steps are keyed on the task's identity
def _load(path: Path, digest: str, access: Access, physics: str) -> LoadedTask:
    try:
        make = runpy.run_path(str(path)).get("task")
        task = make(access) if callable(make) else None
        if not isinstance(task, Task):
            raise UserError(f"{path} must define `task(access)`, which returns a farl_jax.tasks.Task")
        physics, simulator = _simulator(task, physics)
        return LoadedTask(path.stem, digest, task, _interface(task, simulator, access), physics, simulator)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"the task file {path} raised {type(error).__name__}: {error}") from error


def _simulator(task: Task, physics: str) -> tuple[str, Simulator]:
    if isinstance(task.dynamics, Functions):
        return "jax", JaxSimulator(task.dynamics)
    if physics == "native":
        from farl_jax.tasks.native import NativeSimulator

        return physics, NativeSimulator(task.dynamics)
    from farl_jax.tasks.mjx import MjxSimulator

    return physics, MjxSimulator(task.dynamics)


def _interface(task: Task, simulator: Simulator, access: Access) -> Interface:
    def first_step(key: jax.Array) -> Any:
        state = jax.tree.map(lambda x: x[0], simulator.reset(key[None], jax.numpy.ones(1, bool)).state)
        return task.observe(state), task.feedback(state, task.actions.sample(key), state)

    obs, feedback = jax.eval_shape(first_step, jax.random.key(0))
    if obs.ndim != 1:
        raise UserError(f"the task's observation must be a vector, but has shape {obs.shape}")
    for field in task.fields:
        if not 0 <= np.min(field.index) <= np.max(field.index) < obs.size:
            raise UserError(f"the task's field {field.name!r} lies outside its observation of {obs.size}")
    if set(feedback.milestones) != set(task.milestones):
        raise UserError(
            f"the task declares the milestones {sorted(task.milestones)}, "
            f"but its feedback gives {sorted(feedback.milestones)}"
        )
    info = {name: (value.shape, value.dtype.name) for name, value in feedback.info.items()}
    return Interface(obs.size, task.fields, task.actions, access, info)
