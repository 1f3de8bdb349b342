"""Turns a task's name, file or `Task` object into a `LoadedTask` that is ready to run.

`load_task` is the entry point. It also applies a replacement goal or evaluator, and chooses the physics engine.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.util
import os
import runpy
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np

from farl_jax.bundled import builtin_benchmarks, builtin_tasks, bundled
from farl_jax.errors import UserError, unknown
from farl_jax.tasks import adapters
from farl_jax.tasks.dynamics import Functions, JaxSimulator, Mujoco, Simulator
from farl_jax.tasks.evaluator import Evaluator, with_evaluator
from farl_jax.tasks.fingerprint import task_fingerprint
from farl_jax.tasks.interface import Access
from farl_jax.tasks.shapes import interface_of
from farl_jax.tasks.task import LoadedTask, Task

# The values of `physics`. The last three are Brax's pipelines.
Engine = Literal["auto", "native", "mjx", "warp", "generalized", "spring", "positional"]
PathLike = str | os.PathLike[str]
TaskLike = PathLike | Task | LoadedTask
_MAX_GOAL_CHARACTERS = 4000
# The `MjModel` arrays that the physics depends on most. They enter the digest, so that a changed model is detected.
_MODEL_ARRAYS = (
    *("body_pos", "body_quat", "body_mass", "body_inertia", "jnt_axis", "jnt_range", "dof_damping"),
    *("geom_pos", "geom_size", "geom_friction", "site_pos", "actuator_gear", "actuator_ctrlrange"),
)
# Compiled steps are cached by the identity of their `LoadedTask`, so loading a task again must return the same object.
_LOADED: dict[Any, LoadedTask] = {}


class Source(NamedTuple):
    """A Python file's resolved path, and the digest of its content when it was read."""

    path: Path
    digest: str


def load_task(
    task: TaskLike,
    access: Access = "withheld",
    physics: str = "auto",
    *,
    goal: str | None = None,
    evaluator: PathLike | Evaluator | None = None,
) -> LoadedTask:
    """Load a task, check it against the task contract, and make it ready to run.

    Args:
        task: A built-in task's name, the path of a task file, `LIBRARY:ID`, or a `Task`. A `LoadedTask` is returned
            as it is.
        access: `available` lets programs read the native reward, `terminated` and `info`. `withheld` does not.
        physics: The engine. For a MuJoCo task, `auto` is native MuJoCo on a CPU and MJX elsewhere. For Brax, it is the
            environment's own pipeline. A task with no choice of engine ignores it.
        goal: Words that replace the task's own goal.
        evaluator: An `Evaluator` that replaces the task's own, or a file that defines one.

    Returns:
        The task with its simulator. Its `definition` has the goal, the fields, the actions and the horizon.
    """
    if access not in get_args(Access):
        raise UserError(unknown("access", access, get_args(Access)))
    if physics not in get_args(Engine):
        raise UserError(unknown("physics", physics, get_args(Engine)))
    if goal is not None and not 0 < len(goal.strip()) <= _MAX_GOAL_CHARACTERS:
        raise UserError(f"a goal must have 1 to {_MAX_GOAL_CHARACTERS:,} characters, not {len(goal.strip()):,}")
    if isinstance(task, LoadedTask):
        if (
            goal
            or evaluator
            or physics not in ("auto", task.physics)
            or access not in ("withheld", task.interface.access)
        ):
            raise UserError("a LoadedTask keeps its access, physics, goal and evaluator; pass those to `load_task`")
        return task
    if not isinstance(task, str | os.PathLike | Task):
        raise UserError(f"task must be a name, a file or a farl_jax.tasks.Task, not {type(task).__name__}")
    if not isinstance(evaluator, str | os.PathLike | Evaluator | None):
        raise UserError(f"evaluator must be a file or a farl_jax.tasks.Evaluator, not {type(evaluator).__name__}")
    scoring = (
        evaluator if isinstance(evaluator, Evaluator | None) else source_of(Path(evaluator).expanduser(), "evaluator")
    )
    if isinstance(task, Task):
        return _load(task, access, resolved_engine(physics), goal, scoring)
    name = os.fspath(task)
    if name in builtin_tasks():
        return _load(source_of(bundled("envs") / f"{name}.py", "task"), access, resolved_engine(physics), goal, scoring)
    if name.endswith(".py"):
        return _load(source_of(Path(name).expanduser(), "task"), access, resolved_engine(physics), goal, scoring)
    if is_adapted(name):
        return _load(name, access, physics, goal, scoring)
    if name in builtin_benchmarks():
        raise UserError(f"{name} is a benchmark of composite tasks, which the `evolve` command takes")
    forms = ", ".join(f"{library}:ID" for library in adapters.LIBRARIES)
    raise UserError(f"{unknown('task', name, builtin_tasks())} Or give a task file, which ends in .py, or {forms}.")


def is_adapted(task: TaskLike) -> bool:
    """Tell whether `task` names another library's environment, as `LIBRARY:ID`."""
    return isinstance(task, str | os.PathLike) and ":" in os.fspath(task) and not os.fspath(task).endswith(".py")


def load_for_host(task: TaskLike, access: Access) -> LoadedTask:
    """Load a task on the engine that starts fastest, for work that is too small to need an accelerator."""
    if isinstance(task, LoadedTask):
        return on_native_mujoco(load_task(task, access))
    return load_task(task, access, "auto" if is_adapted(task) else "native")


@functools.cache
def on_native_mujoco(task: LoadedTask) -> LoadedTask:
    """Return a MuJoCo task on native MuJoCo, and any other task as it is.

    Work with few environments runs there, because MJX takes minutes to compile for each batch size, and its step takes
    about as long for one environment as for thousands.
    """
    if not isinstance(task.definition.dynamics, Mujoco) or task.physics == "native":
        return task
    return build_task(task.name, task.digest, task.definition, task.interface.access, "native")


def build_task(name: str, digest: str, task: Task, access: Access, physics: str) -> LoadedTask:
    """Create a task's simulator on the engine `physics`, and check the task against the task contract."""
    physics, simulator = _make_simulator(task, physics)
    return LoadedTask(name, digest, task, interface_of(task, simulator, access), physics, simulator)


def resolved_engine(physics: str) -> str:
    """Return the name of the engine, with `auto` replaced by `native` on a CPU and by `mjx` elsewhere."""
    return physics if physics != "auto" else "native" if jax.default_backend() == "cpu" else "mjx"


def source_of(path: Path, what: str) -> Source:
    """Read a Python file and return its `Source`. `what` names the kind of file in error messages."""
    if not path.is_file():
        raise UserError(f"there is no {what} file {path}")
    try:  # Decoding the file as Python does makes the digest independent of line endings and a byte-order mark.
        return Source(path.resolve(), digest_of(importlib.util.decode_source(path.read_bytes()).encode()))
    except OSError as error:
        raise UserError(f"cannot read the {what} file {path}: {error.strerror}") from error
    except (SyntaxError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read the {what} file {path}: it is not UTF-8 text ({error})") from error


def digest_of(content: bytes) -> str:
    """Return the first 12 hexadecimal digits of the content's SHA-256 hash."""
    return hashlib.sha256(content).hexdigest()[:12]


def model_values(dynamics: Any) -> list[Any]:
    """Return enough of a MuJoCo model's values to detect a change in it. Other dynamics give an empty list."""
    arrays = _MODEL_ARRAYS if isinstance(dynamics, Mujoco) else ()
    return [np.round(getattr(dynamics.model, array), 9).tolist() for array in arrays]


def _load(
    origin: Source | str | Task, access: Access, physics: str, goal: str | None, evaluator: Source | Evaluator | None
) -> LoadedTask:
    """Build a task from a file, a `LIBRARY:ID` or a `Task`, or return the same one if it is already loaded."""
    files = [source.path for source in (origin, evaluator) if isinstance(source, Source)]
    label = "the task" if isinstance(origin, Task) else origin
    with as_user_errors(f"the task file {label.path}" if isinstance(label, Source) else label, files):
        digest_parts: list[Any]
        if isinstance(origin, str):
            name, digest_parts, (task, physics) = origin, [origin], _cached_adapt(origin, physics)
        elif isinstance(origin, Task):
            name, digest_parts, task = "task", model_values(origin.dynamics), origin
        elif origin.path.is_relative_to(bundled("envs").resolve()):
            name, digest_parts, task = origin.path.stem, [origin.digest], _cached_builtin(origin.path, access)
        else:  # A user's file is run on every load, because a model that it reads may have changed.
            name, digest_parts, task = origin.path.stem, [origin.digest], _task_from_file(origin.path, access)
            digest_parts += model_values(task.dynamics)
        if isinstance(evaluator, Evaluator):
            task = with_evaluator(task, evaluator)
        elif evaluator:
            task, digest_parts = (
                with_evaluator(task, _evaluator_from_file(evaluator.path)),
                [*digest_parts, evaluator.digest],
            )
        if goal:
            task, digest_parts = dataclasses.replace(task, goal=goal), [*digest_parts, goal]
        loaded = None
        if isinstance(origin, Task) or isinstance(evaluator, Evaluator):  # An object has no file to take a digest of.
            loaded = build_task(name, "", task, access, physics)
            digest_parts = [*digest_parts, task_fingerprint(loaded)]
        digest = (
            digest_parts[0]
            if len(digest_parts) == 1 and isinstance(origin, Source)
            else digest_of(repr(digest_parts).encode())
        )
        if (key := (origin, digest, access, physics)) not in _LOADED:
            loaded = dataclasses.replace(loaded or build_task(name, digest, task, access, physics), digest=digest)
            _LOADED[key] = dataclasses.replace(loaded, physics=physics) if isinstance(origin, str) else loaded
        return _LOADED[key]


@contextlib.contextmanager
def as_user_errors(what: str, files: list[Path], command: str = "check") -> Iterator[None]:
    """Turn any exception from the user's own code into a `UserError` that names the innermost line in `files`.

    If the traceback has no line in those files, the message blames `what`. It suggests `command` for testing the fix.
    """
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in files]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}," if frames else what
        cause = str(error).split("\n\n")[0].split("\n--")[0]
        advice = f"\nFix the file, and try it with the `{command}` command." if files else ""
        raise UserError(f"{where} raised {type(error).__name__}: {cause}{advice}") from error


def _task_from_file(path: Path, access: Access) -> Task:
    """Run a task file, and return the result of its `task(access)`."""
    make_task = runpy.run_path(str(path)).get("task")
    if not (callable(make_task) and isinstance(task := make_task(access), Task)):
        raise UserError(f"{path} must define `task(access)`, which returns a farl_jax.tasks.Task")
    return task


_cached_builtin, _cached_adapt = functools.cache(_task_from_file), functools.cache(adapters.adapt)


def _evaluator_from_file(path: Path) -> Evaluator:
    """Run an evaluator file, and return the `evaluator` that it defines."""
    if not isinstance(evaluator := runpy.run_path(str(path)).get("evaluator"), Evaluator):
        form = 'evaluator = farl_jax.tasks.Evaluator("the outcome in words", score=lambda step: ...)'
        raise UserError(f"{path} must define {form}")
    return evaluator


def _make_simulator(task: Task, physics: str) -> tuple[str, Simulator]:
    """Return the name of the engine that the task runs on, and its simulator. Only MuJoCo tasks use `physics`."""
    dynamics: Any = task.dynamics
    if isinstance(dynamics, Functions):
        return "jax", JaxSimulator(dynamics)
    if not isinstance(dynamics, Mujoco):
        if not hasattr(dynamics, "step"):
            raise UserError(f"the task's dynamics must be `Functions` or `Mujoco`, not {type(dynamics).__name__}")
        return getattr(dynamics, "engine", "host"), dynamics
    if physics == "native":
        from farl_jax.tasks.native import NativeSimulator

        return physics, NativeSimulator(dynamics)
    if physics not in ("mjx", "warp"):
        raise UserError(f"physics={physics} is one of Brax's pipelines; a MuJoCo task runs on native, mjx or warp")
    from farl_jax.tasks.mjx import MjxSimulator
    from farl_jax.tasks.warp import WarpSimulator

    return physics, (MjxSimulator if physics == "mjx" else WarpSimulator)(dynamics, actions=task.actions)
