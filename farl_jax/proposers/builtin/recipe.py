"""A reward as a list of weighted terms, to and from its source. The source is the only record of it."""

import ast
import json
from collections.abc import Iterable
from typing import NamedTuple

from farl_jax.proposers.builtin.signals import number

_HEADER = '"""Written by the built-in proposer."""\n\nimport jax.numpy as jnp\n'


class Term(NamedTuple):
    """`weight * code`, or the constant `weight` without code. With `once`, an event that pays the first time only."""

    name: str
    weight: float
    code: str = ""
    once: bool = False


def render(terms: Iterable[Term]) -> str:
    """Of two terms with one name, the first is kept."""
    by_name: dict[str, Term] = {}
    for term in terms:
        by_name.setdefault(term.name, term)
    named = [(json.dumps(name), term) for name, term in by_name.items()]
    latched = [(key, term) for key, term in named if term.once]
    source = _HEADER
    if latched:
        source += "\nMEMORY = {\n" + "".join(f"    {key}: False,\n" for key, _ in latched) + "}\n"
    source += _function("reward", [(key, _expression(key, term)) for key, term in named])
    if latched:
        source += _function("remember", [(key, f"step.memory[{key}] | ({term.code})") for key, term in latched])
    return source


def parse(source: str) -> list[Term] | None:
    """The terms of a source that `render` wrote; None for any other program."""
    if not source.startswith(_HEADER):
        return None
    terms = []
    for node in ast.parse(source).body:
        match node:
            case ast.FunctionDef(name="reward", body=[ast.Return(value=ast.Dict(keys=keys, values=values))]):
                terms = [_term(source, key, value) for key, value in zip(keys, values, strict=True)]
    whole = [term for term in terms if term]
    return whole if whole and render(whole) == source else None


def _function(name: str, entries: list[tuple[str, str]]) -> str:
    body = "".join(f"        {key}: {expression},\n" for key, expression in entries)
    return f"\n\ndef {name}(step):\n    return {{\n{body}    }}\n"


def _expression(key: str, term: Term) -> str:
    weight = number(term.weight)
    if not term.code:
        return f"{weight}"
    if term.once:
        return f"{weight} * (~step.memory[{key}] & ({term.code}))"
    match ast.parse(term.code, mode="eval").body:
        case ast.Attribute() | ast.Subscript() | ast.Call() | ast.BinOp(op=ast.Pow()):
            return f"{weight} * {term.code}"
    return f"{weight} * ({term.code})"


def _term(source: str, key: ast.expr | None, value: ast.expr) -> Term | None:
    def text(node: ast.expr) -> str:
        return ast.get_source_segment(source, node) or ""

    if not isinstance(key, ast.Constant):
        return None
    try:
        match value:
            case ast.BinOp(left=weight, right=ast.BinOp(left=ast.UnaryOp(op=ast.Invert()), right=event)):
                return Term(str(key.value), float(text(weight)), text(event), once=True)
            case ast.BinOp(left=weight, right=code):
                return Term(str(key.value), float(text(weight)), text(code))
        return Term(str(key.value), float(text(value)))
    except ValueError:
        return None
