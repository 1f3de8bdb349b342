"""Converts between a list of weighted reward terms and the source of a reward program.

A run stores only the source, so the built-in proposer parses a parent's source in order to edit its terms.
"""

import ast
import functools
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from farl_jax.proposers.builtin.features import round_significant

_HEADER = '"""Written by the built-in proposer."""\n\nimport jax.numpy as jnp\n'
# The next two fragments implement first-time bonuses. The episode memory records which events have already happened.
_FIRST = "    first = {name: now & ~step.memory[name] for name, now in events(step).items()}\n"
_REMEMBER = """

def remember(step):
    return {name: now | step.memory[name] for name, now in events(step).items()}
"""
STOP = "stop_at_"  # A term whose name starts so is an event that also ends the training episode.
_GATE = re.compile(r'step\.memory\[("(?:[^"\\]|\\.)*")\]')


class Term(NamedTuple):
    """One term of a reward, whose value is `weight * code`.

    Attributes:
        name: The term's key in the dict that the reward program returns.
        weight: The coefficient that is written into the source.
        code: An expression over `step`. If it is empty, the term is the constant `weight`.
        once: Whether `code` is an event that is rewarded only the first time that it happens in an episode.
    """

    name: str
    weight: float
    code: str = ""
    once: bool = False


def gated(term: Term, after: str | None, until: str | None) -> Term:
    """Return a term that pays only after one first-time event and until another, which are given by their names."""
    conditions = [f"{sign}step.memory[{json.dumps(name)}]" for sign, name in (("", after), ("~", until)) if name]
    if not conditions:
        return term
    name = f"{term.name}_after_{after}" if after else f"{term.name}_until_{until}"
    return Term(name, term.weight, f"jnp.where({' & '.join(conditions)}, {term.code}, 0)")


def stage_of(term: Term) -> str | None:
    """Return the event after which a gated term pays, "" if it pays from the start, or None if it is not gated."""
    if not (gate := _GATE.search(term.code)):
        return None
    return "" if term.code[gate.start() - 1] == "~" else str(json.loads(gate[1]))


def render(terms: Iterable[Term]) -> str:
    """Return the source of a reward program with these terms.

    If two terms have the same name, the first is kept. A term that is gated by a missing event is left out.
    """
    by_key: dict[str, Term] = {}
    for term in terms:
        by_key.setdefault(json.dumps(term.name), term)
    remembered = {key for key, term in by_key.items() if term.once}
    by_key = {key: term for key, term in by_key.items() if remembered >= set(_GATE.findall(term.code))}
    expressions = {key: _expression(key, term) for key, term in by_key.items()}
    stops = " | ".join(f"({term.code})" for term in by_key.values() if term.name.startswith(STOP))
    ending = f"\n\ndef end_episode(step):\n    return {stops}\n" if stops else ""
    if not (events := {key: term.code for key, term in by_key.items() if term.once}):
        return _HEADER + _function("reward", "", expressions) + ending
    memory = "\nMEMORY = {\n" + "".join(f"    {key}: False,\n" for key in events) + "}\n"
    functions = _function("events", "", events) + _function("reward", _FIRST, expressions) + _REMEMBER
    return _HEADER + memory + functions + ending


@functools.lru_cache(maxsize=1024)  # Every wave reads the rewards of all earlier designs.
def parse(source: str) -> list[Term] | None:
    """Return the terms of a program that `render` wrote, or None for any other. Callers must not change the list."""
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
    """Return a program's terms multiplied by a design's weights, without those that become zero.

    The list is empty for a program that `render` did not write.
    """
    terms = (term._replace(weight=term.weight * weights.get(term.name, 1.0)) for term in parse(source) or [])
    return [term for term in terms if term.weight]


def _function(name: str, preamble: str, entries: dict[str, str]) -> str:
    """Return the source of a function of `step` that runs `preamble` and returns `entries` as a dict."""
    body = "".join(f"        {key}: {expression},\n" for key, expression in entries.items())
    return f"\n\ndef {name}(step):\n{preamble}    return {{\n{body}    }}\n"


def _expression(key: str, term: Term) -> str:
    """Return the source of a term's value, with parentheses around its code where they may be needed."""
    weight = round_significant(term.weight)
    if not term.code:
        return f"{weight}"
    if term.once:
        return f"{weight} * first[{key}]"
    match ast.parse(term.code, mode="eval").body:
        case ast.Attribute() | ast.Subscript() | ast.Call() | ast.BinOp(op=ast.Pow()):
            return f"{weight} * {term.code}"
    return f"{weight} * ({term.code})"
