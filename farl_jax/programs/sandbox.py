"""Runs a program's text with read-only modules and no way to files or processes. Worker only."""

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

FILENAME = "<program>"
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
    pass


def guard_process() -> None:
    """From here on, the process can read Python modules and can do nothing else to the system.

    This is the backstop for whatever a permitted library can be talked into.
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
    """A view that hands out no banned member and no foreign module, and that keeps one program from
    changing a library for the next."""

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
    # Compiled code that imports lazily, such as NumPy's methods, uses its caller's builtins and passes a list.
    if isinstance(fromlist, list):
        return importlib.__import__(name, fromlist=fromlist)
    if why := import_ban(name):
        raise Forbidden(f"`import {name}` is not allowed: {why}")
    return _read_only(importlib.__import__(name, fromlist=[n for n in fromlist or () if n not in BANNED_MEMBERS]))


def _checked(function: Any) -> Any:
    def call(target: Any, name: str, *rest: Any) -> Any:
        if why := attribute_ban(name):
            raise Forbidden(f"`.{name}` is not allowed: {why}")
        return function(target, name, *rest)

    return call


@contextlib.contextmanager
def executed(source: str) -> Iterator[dict[str, Any]]:
    """The program's globals, after its module-level code has run."""
    module = types.ModuleType("program")
    permitted = {k: v for k, v in vars(builtins).items() if k not in BANNED_BUILTINS}
    checked = {f.__name__: _checked(f) for f in (getattr, setattr, delattr)}
    vars(module)["__builtins__"] = {
        **permitted,
        **checked,
        "__import__": _import,
        "print": lambda *_, **__: None,
    }
    sys.modules[module.__name__] = module  # dataclasses look their module up
    np.random.seed(0)  # the source is the record, so it must give the same constants at each trace
    try:
        exec(compile(parse(source), FILENAME, "exec"), vars(module))
        yield vars(module)
    finally:
        del sys.modules[module.__name__]
