"""Draws observation programs for the built-in proposer: the raw observation, or a part of it, with derived features."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.population.layout import spare_features
from farl_jax.programs.contract import MAX_OBSERVATION
from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.exploration import is_noise
from farl_jax.proposers.builtin.features import distance, sine_and_cosine
from farl_jax.proposers.builtin.hints import reads
from farl_jax.proposers.builtin.hooks import Hooks, draw_hooks
from farl_jax.proposers.builtin.quantities import Quantity
from farl_jax.tasks.interface import Field, Interface

_HEADER = '''"""Written by the built-in proposer."""

import jax.numpy as jnp
'''
_OBSERVE = """

def {name}({parameters}):
    features = [
{features}    ]
    return jnp.concatenate([{raw}*map(jnp.ravel, features)])
"""
_FILTER = """

def transform_action(action, obs, past):
    return {new} * action + {old} * past.action
"""
# The functions that a program defines if its features call them.
_FUNCTIONS = {
    "direction": "def direction(offset):\n    return offset / (jnp.linalg.norm(offset) + 1e-6)\n",
    "seen_from": (
        "def seen_from(cos, sin, vector):\n"
        "    return jnp.array([cos * vector[0] + sin * vector[1], cos * vector[1] - sin * vector[0]])\n"
    ),
}


class Derived(NamedTuple):
    """Features that a program could append: their source code, their number, and the odds of drawing them."""

    code: str
    size: int
    odds: float


def draw(analysis: Analysis, interface: Interface, reward: str, rng: np.random.Generator) -> str:
    """Draw an observation program for a design with this `reward`."""
    return (subset if rng.random() < 0.3 else augmented)(analysis, interface, rng, reward)


def augmented(analysis: Analysis, interface: Interface, rng: np.random.Generator, reward: str = "") -> str:
    """Return the source of a program that appends derived features to the raw observation."""
    derived = _derived_lines(analysis, interface, reward, interface.visible, rng)
    hooks = draw_hooks(analysis, interface, rng)
    return _source(None, derived, hooks) if derived or any(hooks) else RAW_OBSERVATION


def subset(analysis: Analysis, interface: Interface, rng: np.random.Generator, reward: str = "") -> str:
    """Return the source of a program that keeps only some of the fields, and appends derived features.

    It keeps the fields that the reward or the best signal reads or the hint names, and about half or 90% of the others,
    but no noise. Sometimes it also leaves out the points, so that only the offsets between them remain.
    """
    best_code = " ".join([reward, *(ranked.signal.code for ranked in analysis.drivers[:1])])
    points = [q for pair in analysis.pairs if pair.first.kind == "point" for q in (pair.first, pair.second)]
    unwanted = [q for q in analysis.quantities if is_noise(q.values)] + points * (rng.random() < 0.4)
    left_out, share = {i for quantity in unwanted for i in quantity.coordinates}, rng.choice([0.5, 0.9])
    fields = [
        field
        for field in _visible(interface)
        if field.name in analysis.hinted
        or (not left_out >= set(np.ravel(field.index)) and (reads(best_code, [field.name]) or rng.random() < share))
    ]
    size = sum(np.size(field.index) for field in fields)
    if len(fields) == len(_visible(interface)) or size > interface.visible:
        return augmented(analysis, interface, rng, reward)
    kept, derived = [f"obs.{field.name}" for field in fields], _derived_lines(analysis, interface, reward, size, rng)
    return _source(kept, derived, draw_hooks(analysis, interface, rng)) if kept or derived else RAW_OBSERVATION


def _derived_lines(
    analysis: Analysis, interface: Interface, reward: str, taken: int, rng: np.random.Generator
) -> list[str]:
    """Draw derived features that, with `taken` others, fit the width to which the engine pads observations anyway."""
    room = min(MAX_OBSERVATION, interface.visible + spare_features(interface.visible)) - taken
    reward_only = [field.name for field in interface.fields if field.reward_only]
    candidates = [d for d in _candidates(analysis, interface, reward) if not reads(d.code, reward_only)]
    odds = np.array([d.odds * (4 if reads(d.code, analysis.hinted) else 1) for d in candidates])
    count, chosen = min(len(candidates), int(rng.integers(3, 9))), list[int]()
    for i in rng.choice(len(candidates), count, replace=False, p=odds / odds.sum()) if candidates else ():
        if candidates[i].size <= room:
            chosen, room = [*chosen, i], room - candidates[i].size
    return [candidates[i].code for i in sorted(chosen)]


def _candidates(analysis: Analysis, interface: Interface, reward: str) -> Iterator[Derived]:
    """Yield the features that could be derived. Those about a pair whose distance the reward reads are most likely."""
    headings = list(_headings(analysis.quantities))

    def seen_from_headings(vector: Quantity, odds: float) -> Iterator[Derived]:
        for heading in headings if vector.size == 2 else ():
            yield Derived(f"seen_from({heading}, {_code(vector)})", 2, 2 * odds / len(headings))

    for pair in analysis.pairs:
        offset, is_point = pair.offset, pair.first.kind == "point"
        odds = 8 if pair.name in reward else 2 if is_point else 0.7
        yield Derived(_code(offset), offset.size, odds)
        yield Derived(distance(pair).code("obs"), 1, odds / 3)
        if is_point:
            yield Derived(f"direction({_code(offset)})", offset.size, odds)
            yield from seen_from_headings(offset, odds)
    for quantity in analysis.quantities:
        if quantity.kind == "angle" and np.ptp(quantity.values) > np.pi:
            codes = [feature.code("obs") for feature in sine_and_cosine(quantity)]
            yield Derived(f"jnp.array([{', '.join(codes)}])", len(codes), 4)
        if quantity.kind in ("point", "velocity"):
            yield from seen_from_headings(quantity, 1)
    # The product of a sign that stays fixed with something that moves says which way is the right one.
    for cue, other in itertools.permutations(analysis.quantities, 2):
        if cue.size == 1 and other.size <= 3 and not cue.moves.any() and len(np.unique(cue.values[1])) == 2:
            yield Derived(f"({_code(cue)} - {np.unique(cue.values[1]).mean():.3g}) * {_code(other)}", other.size, 0.5)
    for field in _visible(interface):
        if field.categories and not field.shape:
            yield Derived(f"obs.{field.name} == jnp.array({list(field.categories.values())})", len(field.categories), 8)
    for feature in [*analysis.counts, *(feature for feature in analysis.features if feature.form == "norm")]:
        yield Derived(feature.code("obs"), 1, 2 if feature.name in reward else 0.3)


def _headings(quantities: list[Quantity]) -> Iterator[str]:
    """Yield the source code of the cosine and sine of each quantity that could be a heading in the plane."""
    for quantity in quantities:
        code = _code(quantity)
        if quantity.kind == "angle" and quantity.size == 1 and np.ptp(quantity.values) > np.pi:
            yield f"jnp.cos({code}), jnp.sin({code})"
        if quantity.kind == "direction" and quantity.size == 2:
            yield from (f"{code}[0], {code}[1]", f"{code}[1], {code}[0]")
    scalars = {quantity.name: _code(quantity) for quantity in quantities if quantity.size == 1}
    for name, code in scalars.items():
        if "cos" in name and (sine := scalars.get(name.replace("cos", "sin"))):
            yield f"{code}, {sine}"


def _code(quantity: Quantity) -> str:
    return quantity.template.format(o="obs")


def _visible(interface: Interface) -> list[Field]:
    return [field for field in interface.fields if not field.reward_only]


def _source(kept: list[str] | None, derived: list[str], hooks: Hooks) -> str:
    """Return a program's source. `kept` has the code of the raw fields that the policy sees, or is None for all."""

    def observe(name: str, fields: list[str] | None) -> str:
        features = "".join(f"        {line},\n" for line in [*(fields or []), *derived, *hooks.lines])
        parameters, raw = "obs, past" if hooks.lines else "obs", "obs.vector, " if fields is None else ""
        return _OBSERVE.format(name=name, parameters=parameters, features=features, raw=raw)

    parts = [
        _HEADER,
        "\nHISTORY = 1\n" if hooks.history else "",
        *(f"\n\n{text}" for name, text in _FUNCTIONS.items() if any(f"{name}(" in line for line in derived)),
        observe("observe", kept),
        observe("observe_critic", None) if hooks.critic else "",
        _FILTER.format(new=round(1 - hooks.smoothing, 2), old=hooks.smoothing) if hooks.smoothing else "",
    ]
    return "".join(parts)
