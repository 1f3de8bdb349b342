"""Runs a program's text with read-only modules and without access to files or processes.

Only the worker process may call these functions, because they change the state of the whole interpreter.
"""

import builtins
import contextlib
import importlib
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from farl_jax.programs.source import BANNED_BUILTINS, BANNED_MEMBERS, attribute_ban, import_ban, parse

FILENAME = "<program>"  # The file name under which a program's lines appear in tracebacks.
# The prefixes of the Python audit events that `guard_process` refuses.
_BLOCKED_EVENTS = (
    "os.system",
    "os.exec",
    "os.fork",
    "os.posix_spawn",
    "os.spawn",
    "os.kill",
    "os.remove",
    "os.rename",
    "os.rmdir",
    "os.mkdir",
    "os.link",
    "os.symlink",
    "os.chmod",
    "os.chown",
    "os.truncate",
    "subprocess.",
    "socket.",
    "shutil.",
)


class Forbidden(Exception):
    """Raised when a running program uses a banned name or tries to change a module."""

    pass


def guard_process() -> None:
    """Install a permanent audit hook that blocks files, processes and sockets, except for reading Python modules.

    This is the last line of defence, in case a program makes a permitted library do such things on its behalf.
    """

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = args
            is_module = isinstance(path, str) and Path(path).suffix in (".py", ".pyc", ".zip")
            if is_module and not flags & (os.O_WRONLY | os.O_RDWR):
                return
        elif not event.startswith(_BLOCKED_EVENTS):
            return
        raise PermissionError(f"programs may not touch files or processes ({event})")

    sys.addaudithook(audit)


def _read_only(module: types.ModuleType) -> Any:
    """Return a read-only view of a module that refuses its banned members and any module that may not be imported.

    It is read-only so that one program cannot change a library for the next program.
    """

    class Module:
        def __getattr__(self, name: str) -> Any:
            if name == "__all__":
                names = getattr(module, "__all__", dir(module))
                return [n for n in names if not import_ban(f"{module.__name__}.{n}")]
            if why := import_ban(f"{module.__name__}.{name}"):
                raise (AttributeError if name.startswith("_") else Forbidden)(
                    f"`{module.__name__}.{name}` is not allowed: {why}"
                )
            value = getattr(module, name)
            if not isinstance(value, types.ModuleType):
                return value
            if why := import_ban(value.__name__.replace("._src", "")):
                raise Forbidden(f"`{module.__name__}.{name}` is not allowed: {why}")
            return _read_only(value)

        def __setattr__(self, name: str, value: Any) -> None:
            raise Forbidden(f"a program may not change the module {module.__name__}")

    return Module()


def _import(name: str, _globals: Any = None, _locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    """Replace `__import__` for programs: refuse banned modules, and return read-only views of the others."""
    # Compiled code that imports lazily, such as NumPy's methods, uses its caller's builtins and so arrives here. It
    # passes `fromlist` as a list, whereas an import statement passes a tuple or None.
    if isinstance(fromlist, list):
        return importlib.__import__(name, fromlist=fromlist)
    if why := import_ban(name):
        raise Forbidden(f"`import {name}` is not allowed: {why}")
    return _read_only(importlib.__import__(name, fromlist=[n for n in fromlist or () if n not in BANNED_MEMBERS]))


def _with_attribute_ban(function: Any) -> Any:
    """Wrap `getattr`, `setattr` or `delattr` so that it refuses banned attribute names."""

    def call(target: Any, name: str, *rest: Any) -> Any:
        if why := attribute_ban(name):
            raise Forbidden(f"`.{name}` is not allowed: {why}")
        return function(target, name, *rest)

    return call


@contextlib.contextmanager
def run_in_sandbox(source: str) -> Iterator[dict[str, Any]]:
    """Run a program's module-level code with restricted builtins, and yield its globals."""
    module = types.ModuleType("program")
    permitted = {k: v for k, v in vars(builtins).items() if k not in BANNED_BUILTINS}
    checked = {f.__name__: _with_attribute_ban(f) for f in (getattr, setattr, delattr)}
    vars(module)["__builtins__"] = {
        **permitted,
        **checked,
        "__import__": _import,
        "print": lambda *_, **__: None,
    }
    sys.modules[module.__name__] = module  # `dataclasses` looks up a class's module here.
    np.random.seed(0)  # A run stores only the source, so every trace must draw the same random constants.
    try:
        exec(compile(parse(source), FILENAME, "exec"), vars(module))
        yield vars(module)
    finally:
        del sys.modules[module.__name__]
