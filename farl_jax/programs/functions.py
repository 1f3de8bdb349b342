"""Turns a user's own Python functions into programs. They are trusted, so they are traced in this process.

A function may depend on anything that it closes over, so its source does not define it. Training therefore always runs
its exported form. The program's text is only a description for people and proposers, and identifies the exported form
by a fingerprint.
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
from farl_jax.programs.hooks import PROGRAM_NAMES
from farl_jax.programs.past import first_past
from farl_jax.programs.program import (
    call_end_episode,
    call_observe,
    call_observe_critic,
    call_reward,
    call_transform,
    hooks_of,
    program_from_json,
    starting_memory,
)
from farl_jax.programs.source import MAX_SOURCE
from farl_jax.programs.tracing import trace_functions
from farl_jax.programs.worker import TRACING_CONFIG, explain_error
from farl_jax.tasks.episodes import zero_transitions
from farl_jax.tasks.fingerprint import fingerprint
from farl_jax.tasks.interface import Interface

ProgramLike = str | os.PathLike[str] | Callable[[Any], Any] | types.ModuleType
FunctionName = Literal["observe", "reward"]


def label_of(program: Any) -> str:
    """Return the name by which messages and results refer to a function, a module or a file."""
    return program if isinstance(program, str) else getattr(program, "__name__", type(program).__name__)


def definitions_of(user_program: Any, name: FunctionName) -> dict[str, Any]:
    """Return the functions and constants of a program that is given as a module, an object or the function `name`."""
    definitions = {key: getattr(user_program, key) for key in PROGRAM_NAMES if hasattr(user_program, key)}
    if not (definitions or callable(user_program)):
        raise ProgramError(f"a program must be a file or a function, not {type(user_program).__name__}")
    if not callable(user_program) or definitions.keys() & {"observe", "reward"}:
        return definitions
    return definitions | {name: user_program}  # A plain function can carry a `HISTORY` as its attribute.


def trace_user_function(
    user_program: Any, name: FunctionName, interface: Interface, episodes: Any = None
) -> dict[str, Any]:
    """Trace a user's function, and return the JSON that `program_from_json` reads.

    Args:
        user_program: A function, or an object such as a module whose attributes are `observe`, `reward` and so on.
        name: Whether a plain function serves as `observe` or as `reward`.
        interface: The task's fields, actions and access setting.
        episodes: The episodes on which to test it, as for `trace_functions`.
    """
    definitions = definitions_of(user_program, name)
    try:
        with _configured_like_the_worker():
            return trace_functions(definitions, interface, episodes, trusted=True)
    except Exception as error:
        raise ProgramError(f"{label_of(user_program)}: {explain_error(error)}") from error


def describe_user_function(user_program: Any, name: FunctionName, interface: Interface, traced: dict[str, Any]) -> str:
    """Return the text that stands for a traced function: its source, if Python has it, and its fingerprint."""
    program = program_from_json("", traced)
    hooks = hooks_of(program)

    # This calls all of the program's functions. Its name is part of the StableHLO, and so of stored fingerprints.
    def everything() -> Any:
        steps, memory = zero_transitions(interface, (1,)), jnp.array([starting_memory(program)], jnp.int32)
        past = first_past(interface.actions, steps.obs, hooks.past_rows) if hooks.past_rows else None
        results: list[Any] = [call_observe(program, steps.obs[:, : interface.visible], past) if program.width else ()]
        results.append(call_reward(program, steps, memory) if program.terms else ())
        if hooks.observe_critic:
            results.append(call_observe_critic(program, steps.obs, past))
        if hooks.transform_action:
            results.append(call_transform(program, steps.action, steps.obs[:, : interface.visible], past))
        if hooks.end_episode:
            results.append(call_end_episode(program, steps, memory))
        return tuple(results)

    try:
        source = _source_of(user_program, name)[: MAX_SOURCE // 2]
    except (OSError, TypeError):
        source = f"# Python has no source for {label_of(user_program)!r}.\n"
    # A design tells from its reward's text whether it has these, and the source may not show all that is called.
    source += "# It reads step.progress.\n" * hooks.reads_progress + "# It has end_episode.\n" * bool(hooks.end_episode)
    return (
        f"{source}\n# This was given as a Python object. Its exported form, in the folder `exported`, is what runs.\n"
        f"EXPORTED = {(fingerprint(everything), list(program.terms))!r}\n"
    )


def _source_of(user_program: Any, name: FunctionName) -> str:
    """Return a function's source with the modules and the numbers that it refers to, or a module's whole source."""
    function = inspect.unwrap(user_program)
    source = textwrap.dedent(inspect.getsource(function))
    if inspect.ismodule(function):
        return source
    if not inspect.isfunction(function) or function.__name__ == "<lambda>":
        return textwrap.indent(source, "# ")  # The lines may be part of a larger statement, so comment them out.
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
    """Apply the worker's JAX settings within the block, so that a function is traced as a program's text would be."""
    previous = {key: jax.config.values[key] for key in TRACING_CONFIG}
    try:
        for key, value in TRACING_CONFIG.items():
            jax.config.update(key, value)
        yield
    finally:
        for key, value in previous.items():
            jax.config.update(key, value)
