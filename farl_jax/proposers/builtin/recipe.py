"""A reward as a list of weighted terms, to and from its source. The source is the only record of it."""

import ast
import json
from collections.abc import Iterable
from typing import NamedTuple

from farl_jax.proposers.builtin.signals import number

_HEADER = '"""Written by the built-in proposer."""\n\nimport jax.numpy as jnp\n'
_FIRST = "    first = {name: now & ~step.memory[name] for name, now in events(step).items()}\n"
_REMEMBER = """

def remember(step):
    return {name: now | step.memory[name] for name, now in events(step).items()}
"""


class Term(NamedTuple):
    """`weight * code`, or the constant `weight` without code. With `once`, an event that pays the first time only."""

    name: str
    weight: float
    code: str = ""
    once: bool = False


def render(terms: Iterable[Term]) -> str:
    """Of two terms with one name, the first is kept."""
    by_key: dict[str, Term] = {}
    for term in terms:
        by_key.setdefault(json.dumps(term.name), term)
    expressions = {key: _expression(key, term) for key, term in by_key.items()}
    if not (events := {key: term.code for key, term in by_key.items() if term.once}):
        return _HEADER + _function("reward", "", expressions)
    memory = "\nMEMORY = {\n" + "".join(f"    {key}: False,\n" for key in events) + "}\n"
    return _HEADER + memory + _function("events", "", events) + _function("reward", _FIRST, expressions) + _REMEMBER


def parse(source: str) -> list[Term] | None:
    """The terms of a source that `render` wrote; None for any other program."""
    if not source.startswith(_HEADER):
        return None
    returned: dict[str, dict[str, ast.expr]] = {"events": {}, "reward": {}}
    for node in ast.parse(source).body:
        match node:
            case ast.FunctionDef(name=name, body=[*_, ast.Return(value=ast.Dict(keys=keys, values=values))]):
                returned[name] = {str(getattr(key, "value", "")): v for key, v in zip(keys, values, strict=True)}

    def text(node: ast.expr) -> str:
        return ast.get_source_segment(source, node) or ""

    def term(name: str, value: ast.expr) -> Term:
        if not isinstance(value, ast.BinOp):
            return Term(name, float(text(value)))
        return Term(
            name,
            float(text(value.left)),
            text(returned["events"].get(name, value.right)),
            name in returned["events"],
        )

    try:
        terms = [term(*entry) for entry in returned["reward"].items()]
    except ValueError:
        return None
    return terms if render(terms) == source else None


def weighted(source: str, weights: dict[str, float]) -> list[Term]:
    """The terms of a source that `render` wrote, with a design's weights worked in and those at zero left out."""
    terms = (term._replace(weight=term.weight * weights.get(term.name, 1.0)) for term in parse(source) or [])
    return [term for term in terms if term.weight]


def _function(name: str, preamble: str, entries: dict[str, str]) -> str:
    body = "".join(f"        {key}: {expression},\n" for key, expression in entries.items())
    return f"\n\ndef {name}(step):\n{preamble}    return {{\n{body}    }}\n"


def _expression(key: str, term: Term) -> str:
    weight = number(term.weight)
    if not term.code:
        return f"{weight}"
    if term.once:
        return f"{weight} * first[{key}]"
    match ast.parse(term.code, mode="eval").body:
        case ast.Attribute() | ast.Subscript() | ast.Call() | ast.BinOp(op=ast.Pow()):
            return f"{weight} * {term.code}"
    return f"{weight} * ({term.code})"
