"""Identifies a Gymnasium environment by its registration, its code and its MuJoCo model, if it has one."""

import contextlib
import functools
import importlib
import inspect
import os
import sys
import warnings
import weakref
from pathlib import Path
from typing import Any

import mujoco

from farl_jax.tasks.digests import model_digests, type_name, value_digest
from farl_jax.tasks.sources import file_digest, imported_modules, user_file
from farl_jax.tasks.task import Task

_PREFIX = "gymnasium:"
# This has the parts of each adapted environment's identity, by the `id` of its task's dynamics.
_PARTS: dict[int, dict[str, dict[str, str]]] = {}


def is_gymnasium(name: str) -> bool:
    """Tell whether `LIBRARY:ID` names one of Gymnasium's environments."""
    return name.startswith(_PREFIX)


def environment_modules(name: str) -> list[str]:
    """Return the module that `gymnasium:module:Id` names, or that of the entry point of a registered `gymnasium:Id`."""
    import gymnasium

    module, _, env_id = name.removeprefix(_PREFIX).rpartition(":")
    entry_point = getattr(gymnasium.registry.get(env_id), "entry_point", None)
    return [module] if module else [_module_of(entry_point)] if entry_point else []


def refresh_registration(name: str) -> None:
    """Make a registered `gymnasium:Id` use the current class of its module, which may have been edited."""
    import gymnasium

    spec = gymnasium.registry.get(name.removeprefix(_PREFIX))
    if spec and (module := _module_of(spec.entry_point)) not in sys.modules and imported_modules(None, [module]):
        current = importlib.import_module(module)
        spec.entry_point = getattr(current, getattr(spec.entry_point, "__qualname__", ""), spec.entry_point)


def note_environment(task: Task, name: str) -> None:
    """Record the identity of the environment `LIBRARY:ID`, from which `task` has just been adapted."""
    if not is_gymnasium(name):
        return
    import gymnasium

    with warnings.catch_warnings(action="ignore"):  # The adapter has made the environment, and shown its warnings.
        env: Any = gymnasium.make(name.removeprefix(_PREFIX), disable_env_checker=True)
    with contextlib.closing(env):
        spec, model = gymnasium.spec(env.unwrapped.spec.id), getattr(env.unwrapped, "model", None)
        modules, seen = [*environment_modules(name), type(env.unwrapped).__module__], dict[int, Any]()

        def other(value: Any) -> Any:
            if id(value) in seen:
                return type_name(value)
            seen[id(value)] = value
            modules.append(_module_of(value))
            return _describe(value)

        settings = {key: getattr(spec, key) for key in ("id", "entry_point", "max_episode_steps")}
        settings |= {"wrappers": spec.additional_wrappers}
        settings |= {"kwargs": {key: _without_location(value) for key, value in spec.kwargs.items()}}
        parts = {"environment": {key: value_digest(value, other) for key, value in settings.items()}}
        modules += [_module_of(wrapper.entry_point) for wrapper in spec.additional_wrappers]
        parts["modules"] = {module: file_digest(path) for module, path in imported_modules(None, modules).items()}
        parts["model"] = model_digests(model) if isinstance(model, mujoco.MjModel) else {}
    _PARTS[id(task.dynamics)] = parts
    weakref.finalize(task.dynamics, _PARTS.pop, id(task.dynamics))


def environment_parts(task: Task) -> dict[str, dict[str, str]]:
    """Return what `note_environment` recorded for a task's environment, or nothing if it is not Gymnasium's."""
    return _PARTS.get(id(task.dynamics), {})


def _module_of(value: Any) -> str:
    """Return the name of the module that defines an object, or that `module:Name` refers to."""
    return value.partition(":")[0] if isinstance(value, str) else getattr(value, "__module__", None) or ""


def _without_location(value: Any) -> Any:
    """Replace a file's path with its digest, and any other absolute path with its name, so that a project can move."""
    if not isinstance(value, str | os.PathLike):
        return value
    path = Path(value)
    return file_digest(path) if os.path.isfile(path) else path.name if path.is_absolute() else str(value)  # noqa: PTH113 (any text is safe)


def _describe(value: Any) -> Any:
    """Return data that stands for a class, a function or another object in an environment's registration.

    Code in a script or a notebook is in no module's digest, and code inside a function depends on that function's
    arguments. Both go by their source and the constants that they read.
    """
    if isinstance(value, os.PathLike):
        return _without_location(value)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, staticmethod | classmethod | property):
        return value.fget if isinstance(value, property) else value.__func__
    module, name = _module_of(value), getattr(value, "__qualname__", "")
    if module != "__main__" and not user_file(getattr(sys.modules.get(module), "__spec__", None)):
        return name or type_name(value)
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return type(value), name, getattr(value, "__dict__", None)
    if module != "__main__" and "<locals>" not in name:
        return name
    if inspect.isclass(value):
        return value.__bases__, _constants({k: v for k, v in vars(value).items() if callable(v) or k[:2] != "__"})
    closure = inspect.getclosurevars(value)
    return _code_of(value), value.__defaults__, _constants({**closure.globals, **closure.nonlocals})


def _constants(variables: dict[str, Any]) -> dict[str, Any]:
    """Leave out the lists, dicts and sets whose names are not in capitals, since those are often logs and caches."""
    return {k: v for k, v in variables.items() if k.isupper() or not isinstance(v, list | dict | set)}


def _code_of(function: Any) -> Any:
    """Return a function's source or, if Python does not have it, its bytecode with its constants."""
    try:
        return inspect.getsource(function)
    except OSError:
        return function.__code__.co_code, function.__code__.co_consts, function.__code__.co_names
