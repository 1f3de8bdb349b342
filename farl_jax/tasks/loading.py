"""Turns a task's name, file or `Task` object into a `LoadedTask` that is ready to run.

`load_task` is the entry point. It also applies a replacement goal or evaluator, and chooses the physics engine.
"""

import contextlib
import dataclasses
import functools
import os
import runpy
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args

import jax

from farl_jax.bundled import builtin_benchmarks, builtin_tasks, bundled
from farl_jax.errors import UserError, unknown
from farl_jax.library_files import is_library
from farl_jax.precision import in_32_bits
from farl_jax.tasks import adapters
from farl_jax.tasks.dynamics import Functions, JaxSimulator, Mujoco, Simulator
from farl_jax.tasks.environment_identity import environment_modules, is_gymnasium, refresh_registration
from farl_jax.tasks.evaluator import Evaluator, with_evaluator
from farl_jax.tasks.fingerprint import format1_digest
from farl_jax.tasks.identity import Parts, definition_parts, function_parts, identified, joined, parts_digest
from farl_jax.tasks.interface import Access
from farl_jax.tasks.shapes import interface_of
from farl_jax.tasks.sources import Source, source_of
from farl_jax.tasks.task import LoadedTask, Task
from farl_jax.tasks.user_modules import user_modules

# The values of `physics`. The last three are Brax's pipelines.
Engine = Literal["auto", "native", "mjx", "warp", "generalized", "spring", "positional"]
PathLike = str | os.PathLike[str]
TaskLike = PathLike | Task | LoadedTask
_MAX_GOAL_CHARACTERS = 4000
# Compiled steps are cached by the identity of their `LoadedTask`, so loading a task again must return the same object.
_LOADED: dict[Any, LoadedTask] = {}


@in_32_bits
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


def is_bundled(source: Source) -> bool:
    """Tell whether a file is one of the built-in tasks or benchmarks."""
    return source.path.is_relative_to(bundled("envs").resolve())


def _load(
    origin: Source | str | Task, access: Access, physics: str, goal: str | None, evaluator: Source | Evaluator | None
) -> LoadedTask:
    """Build a task from a file, a `LIBRARY:ID` or a `Task`, or return the same one if nothing in it has changed."""
    files = {kind: file for kind, file in (("task", origin), ("evaluator", evaluator)) if isinstance(file, Source)}
    name = origin.path.stem if isinstance(origin, Source) else origin if isinstance(origin, str) else "task"
    what = f"the task file {origin.path}" if isinstance(origin, Source) else "the task" if name == "task" else name
    is_builtin = isinstance(origin, Source) and is_bundled(origin)
    with as_user_errors(what, [file.path for file in files.values()]):
        parts: Parts = {"files": {kind: file.digest for kind, file in files.items()}}
        if isinstance(evaluator, Source):
            with user_modules(evaluator.path) as parts["evaluator modules"]:
                scoring: Evaluator | None = _evaluator_from_file(evaluator.path)
        else:
            scoring = evaluator
        task, physics, parts["modules"] = _definition(origin, access, physics)
        task = with_evaluator(task, scoring) if scoring else task
        task = dataclasses.replace(task, goal=goal) if goal else task
        parts, loaded = joined(definition_parts(task), parts), None
        if evaluator or not (is_builtin or isinstance(origin, str)):
            # Native MuJoCo starts fastest, and gives a task the same identity on every engine.
            loaded = build_task(name, "", task, access, "native" if physics in ("mjx", "warp") else physics)
            parts |= function_parts(loaded, not (isinstance(origin, Task) or isinstance(evaluator, Evaluator)))
        if (key := (origin, digest := parts_digest(parts), access, physics)) not in _LOADED:
            if loaded is None or (isinstance(task.dynamics, Mujoco) and loaded.physics != physics):
                loaded = build_task(name, digest, task, access, physics)
            loaded = dataclasses.replace(loaded, physics=physics) if isinstance(origin, str) else loaded
            earlier_digest = functools.partial(format1_digest, loaded, origin, is_builtin, evaluator, goal)
            # A built-in task goes by its file alone, so that what runs of any release found about it stays comparable.
            digest = earlier_digest() if is_builtin and not evaluator else digest
            _LOADED[key] = identified(loaded, digest, parts, earlier_digest)
        return _LOADED[key]


def _definition(origin: Source | str | Task, access: Access, physics: str) -> tuple[Task, str, dict[str, str]]:
    """Return the `Task` as it is defined now, its engine, and the digests of the user's modules that it loads."""
    if isinstance(origin, Task):
        return origin, physics, {}
    if isinstance(origin, Source):
        if is_bundled(origin):
            return _cached_builtin(origin, access), physics, {}
        with user_modules(origin.path) as modules:  # The file runs on every load, since what it reads may have changed.
            task = _task_from_file(origin, access)
        return task, physics, modules
    if not is_gymnasium(origin):
        return *_cached_adapt(origin, physics), {}
    with user_modules(None, environment_modules(origin)) as modules:
        refresh_registration(origin)
        task, physics = adapters.adapt(origin, physics)
    return task, physics, modules


@contextlib.contextmanager
def as_user_errors(what: str, files: list[Path], command: str = "check") -> Iterator[None]:
    """Turn any exception into a `UserError` that says where it came from. A `UserError` passes unchanged.

    Args:
        what: Words for what is being loaded.
        files: The files that are being loaded. If the exception came through one of them or through another of the
            user's files, the message names the innermost such line. Otherwise it names the library that raised it.
        command: The command that the message suggests for testing a fix.
    """
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        lines = [(frame.f_code.co_filename, line) for frame, line in frames]
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            lines.append((error.filename, error.lineno))
        own = [(file, line) for file, line in lines if Path(file) in files or _is_users_file(file)]
        cause = str(error).split("\n\n")[0].split("\n--")[0]
        raised = f"raised {type(error).__name__}: {cause}"
        if not own:
            module = frames[-1][0].f_globals.get("__name__", "a library").split("._")[0]
            raise UserError(f"{what} could not be loaded, because {module} {raised}") from error
        advice = f"\nFix the file, and try it with the `{command}` command." if files else ""
        raise UserError(f"{own[-1][0]}, line {own[-1][1]}, {raised}{advice}") from error


def _is_users_file(file: str) -> bool:
    return file.endswith(".py") and Path(file).is_file() and not is_library(file)


def _task_from_file(source: Source, access: Access) -> Task:
    """Run a task file, and return the result of its `task(access)`."""
    make_task = runpy.run_path(str(source.path)).get("task")
    if not (callable(make_task) and isinstance(task := make_task(access), Task)):
        raise UserError(f"{source.path} must define `task(access)`, which returns a farl_jax.tasks.Task")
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
