"""Finds the functions of a program that the framework calls, checks their signatures, and warns of misspelt ones."""

import ast
import contextlib
import difflib
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from farl_jax.programs.contract import ProgramError

# The parameter lists that each function may have.
SIGNATURES = {
    "observe": (("obs",), ("obs", "past")),
    "observe_critic": (("obs",), ("obs", "past")),
    "transform_action": (("action", "obs", "past"),),
    "reward": (("step",),),
    "remember": (("step",),),
    "end_episode": (("step",),),
    "success": (("obs",),),
}
OBSERVATION_HOOKS = ("observe", "observe_critic", "transform_action")
REWARD_HOOKS = ("reward", "remember", "end_episode")
PROGRAM_NAMES = (*OBSERVATION_HOOKS, *REWARD_HOOKS, "HISTORY", "MEMORY")
_OPTIONAL = ("observe_critic", "transform_action", "end_episode")
_SIMILARITY = 0.8  # From this ratio of matching characters on, a name counts as a misspelling.


def argument_count(name: str, function: Any) -> int:
    """Return the number of arguments with which to call a program's function, or raise a `ProgramError`.

    A second parameter that has a default is the program's own business, unless it is named `past`.
    """
    with contextlib.suppress(TypeError, ValueError):
        signature = inspect.signature(function)
        counts = [len(parameters) for parameters in SIGNATURES[name]]
        for count in counts[::-1] if "past" in signature.parameters else counts:
            with contextlib.suppress(TypeError):
                signature.bind(*[None] * count)
                return count
    line = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_firstlineno", None)
    forms = " or ".join(f"{name}({', '.join(parameters)})" for parameters in SIGNATURES[name])
    raise ProgramError(f"wrong signature: `{name}` must be a function of the form {forms}", line)


def checked_signature(name: str, function: Any) -> Callable[..., Any]:
    """Return `function`, or raise a `ProgramError` if it cannot be called as `name` is."""
    argument_count(name, function)
    return function


def without_helpers(definitions: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Leave out what has the name of an optional hook but not its form, if the program itself uses it."""
    kept, used = dict(definitions), _names_read(_tree(source))
    for name in kept.keys() & _OPTIONAL & used:
        try:
            argument_count(name, kept[name])
        except ProgramError:
            del kept[name]
    return kept


def misspelt_hooks(source: str) -> list[str]:
    """Return a warning for each function that nothing calls, and whose name is nearly that of a missing hook."""
    tree = _tree(source)
    functions = {node.name: node.lineno for node in tree.body if isinstance(node, ast.FunctionDef)}
    missing = {_sorted_words(hook): hook for hook in (*OBSERVATION_HOOKS, *REWARD_HOOKS) if hook not in functions}
    spellings = missing | {hook: hook for hook in missing.values()}
    unused = [name for name in functions if name not in {*SIGNATURES, *_names_read(tree)}]
    return [
        f"line {functions[name]}: `{name}` is never called; did you mean `{spellings[close[0]]}`?"
        for name in unused
        if (close := [c for text in (name.lower(), _sorted_words(name)) for c in _close(text, spellings)])
    ]


def _close(text: str, spellings: Mapping[str, str]) -> list[str]:
    return difflib.get_close_matches(text, spellings, 1, _SIMILARITY)


def _sorted_words(name: str) -> str:
    return "_".join(sorted(name.lower().split("_")))


def _tree(source: str) -> ast.Module:
    """Return the source's syntax tree, or an empty one if the text only describes a function and is not Python."""
    with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
    return ast.Module([], [])


def _names_read(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
