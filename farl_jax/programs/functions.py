"""A user's own Python functions as programs. They are trusted, so they are traced in this process.

A function's source may depend on anything that it closes over. So the program that trains is always its exported form,
and its text, which names that form by a fingerprint, serves people and proposers as a description.
"""

import contextlib
import inspect
import os
import textwrap
import types
from collections.abc import Callable, Iterator
from typing import Any, Literal

import jax
import jax.numpy as jnp

from farl_jax.programs.contract import ProgramError
from farl_jax.programs.program import call_observe, call_reward, program_from_json, starting_memory
from farl_jax.programs.source import MAX_SOURCE
from farl_jax.programs.tracing import trace_functions
from farl_jax.programs.worker import TRACING_CONFIG, explain
from farl_jax.tasks.episodes import zero_transitions
from farl_jax.tasks.fingerprint import fingerprint
from farl_jax.tasks.interface import Interface

ProgramLike = str | os.PathLike[str] | Callable[[Any], Any] | types.ModuleType
FunctionName = Literal["observe", "reward"]
_PROGRAM_NAMES = ("observe", "reward", "remember", "MEMORY")


def label_of(given: Any) -> str:
    """Return the name by which messages and results refer to a function, a module or a file."""
    return given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)


def trace_user_function(given: Any, name: FunctionName, interface: Interface, episodes: Any = None) -> dict[str, Any]:
    """Trace a user's function, and return the JSON that `program_from_json` reads.

    Args:
        given: The function, or an object such as a module that has a program's names as attributes.
        name: Which of a program's functions a bare function is.
        interface: The task's fields, actions and access setting.
        episodes: The episodes on which to try it, as for `trace_functions`.
    """
    names = {key: getattr(given, key) for key in _PROGRAM_NAMES if hasattr(given, key)}
    if not (names or callable(given)):
        raise ProgramError(f"a program must be a file or a function, not {type(given).__name__}")
    try:
        with _configured_like_the_worker():
            return trace_functions(names or {name: given}, interface, episodes, trusted=True)
    except Exception as error:
        raise ProgramError(f"{label_of(given)}: {explain(error)}") from error


def describe(given: Any, name: FunctionName, interface: Interface, traced: dict[str, Any]) -> str:
    """Return the text that stands for a traced function: its source, if Python has it, and its fingerprint."""
    program = program_from_json("", traced)

    def everything() -> Any:
        steps, memory = zero_transitions(interface, (1,)), jnp.array([starting_memory(program)], jnp.int32)
        features = call_observe(program, steps.obs[:, : interface.visible]) if program.width else ()
        return features, call_reward(program, steps, memory) if program.terms else ()

    try:
        source = _source_of(given, name)[: MAX_SOURCE // 2]
    except (OSError, TypeError):
        source = f"# Python has no source for {label_of(given)!r}.\n"
    return (
        f"{source}\n# This was given as a Python object. Its exported form, in the folder `exported`, is what runs.\n"
        f"EXPORTED = {(fingerprint(everything), list(program.terms))!r}\n"
    )


def _source_of(given: Any, name: FunctionName) -> str:
    """Return a function's source with the modules and the numbers that it refers to, or a module's whole source."""
    function = inspect.unwrap(given)
    source = textwrap.dedent(inspect.getsource(function))
    if inspect.ismodule(function):
        return source
    if not inspect.isfunction(function) or function.__name__ == "<lambda>":
        return textwrap.indent(source, "# ")  # These are whole lines of a larger statement.
    closure, lines = inspect.getclosurevars(function), []
    defaults = {key: p.default for key, p in inspect.signature(function).parameters.items() if p.default is not p.empty}
    for key, value in sorted({**closure.globals, **closure.nonlocals, **defaults}.items()):
        if isinstance(value, types.ModuleType):
            lines.append(f"import {value.__name__} as {key}\n")
        elif type(value) in (bool, int, float, str):
            lines.append(f"{key} = {value!r}\n")
    alias = f"\n\n{name} = {function.__name__}\n" * (function.__name__ != name)
    return "".join(lines) + "\n\n" * bool(lines) + source + alias


@contextlib.contextmanager
def _configured_like_the_worker() -> Iterator[None]:
    before = {key: jax.config.values[key] for key in TRACING_CONFIG}
    try:
        for key, value in TRACING_CONFIG.items():
            jax.config.update(key, value)
        yield
    finally:
        for key, value in before.items():
            jax.config.update(key, value)
