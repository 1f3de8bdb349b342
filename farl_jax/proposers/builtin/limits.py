"""Draws the reward terms that keep the evaluator's metrics within their limits, and adjusts them to a design's result.

A term's weight acts as a Lagrange multiplier: it grows while its limit is broken, and shrinks once all limits hold.
"""

import numpy as np

from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.features import less, round_significant
from farl_jax.proposers.builtin.levers import Lever
from farl_jax.proposers.builtin.recipe import STOP, Term
from farl_jax.proposers.builtin.terms import Rng, log_uniform
from farl_jax.runs.entries import Entry

_MARGIN = 0.1  # A peak is penalised from this share of the metric's scale before its limit.


def limit_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw terms for a new reward: usually for the limits that the better episodes break, and sometimes for others.

    Metrics with the same limits, such as one for each leg, are treated alike.
    """
    terms = []
    for limits in dict.fromkeys(lever.limits for lever in analysis.levers):
        alike = [lever for lever in analysis.levers if lever.limits == limits]
        usual, size = float(np.mean([lever.usual for lever in alike])), log_uniform(rng, 0.1, 1) / len(alike) ** 0.5
        too_high, is_broken = _nearer_limit(usual, limits)
        if rng.random() < (0.8 if is_broken else 0.3):
            terms += [_term(lever, too_high, size, analysis, rng) for lever in alike]
    return terms


def adjusted(terms: list[Term], parent: Entry, analysis: Analysis, rng: Rng) -> list[Term]:
    """Return the terms with more weight on the limits that `parent` breaks, or with less on all if it breaks none."""
    factor, size, values = log_uniform(rng, 1.5, 4), log_uniform(rng, 0.15, 1), parent.metrics
    by_name = {term.name.removeprefix(STOP): term for term in terms}
    for lever in analysis.levers:
        too_high, is_broken = _nearer_limit(values.get(lever.metric) or 0.0, lever.limits)
        own, opposite = (_name(lever, side) for side in (too_high, not too_high))
        if is_broken and opposite in by_name:
            changes = {opposite: 1 / factor}
        elif is_broken and own not in by_name:
            by_name[own], changes = _term(lever, too_high, size, analysis, rng), {}
        else:
            changes = {own: factor} if is_broken else {} if parent.violation else dict.fromkeys((own, opposite), 0.5)
        for name in changes.keys() & by_name:
            by_name[name] = by_name[name]._replace(weight=by_name[name].weight * changes[name])
    return list(by_name.values())


def _nearer_limit(value: float, limits: tuple[float | None, ...]) -> tuple[bool, bool]:
    """Tell whether the upper limit is the nearer one to a value, and whether the value breaks the nearer one."""
    low, high = -np.inf if limits[0] is None else limits[0], np.inf if limits[1] is None else limits[1]
    return value - high > low - value, not low <= value <= high


def _name(lever: Lever, too_high: bool) -> str:
    return f"{lever.metric}_too_{'high' if too_high else 'low'}"


def _term(lever: Lever, too_high: bool, size: float, analysis: Analysis, rng: Rng) -> Term:
    """Draw a term against that limit, whose standard deviation is about `size` times that of a main term.

    A peak costs only near its limit, and sometimes ends the training episode instead. Some terms fade in as training
    goes on, so that the policy first learns to move at all.
    """
    name, code = _name(lever, too_high), lever.signal.code
    weight = float((-size if too_high else size) * np.sign(lever.slope) / analysis.spread(lever.signal.values))
    if lever.total == "max" and too_high and lever.slope > 0:
        edge = round_significant(((lever.limits[1] or 0) - _MARGIN * lever.scale - lever.intercept) / lever.slope)
        if rng.random() < 0.15:
            return Term(STOP + name, -10 * size, f"{code} > {edge}")
        weight, code = 3 * weight, f"jnp.maximum({less(code, edge)}, 0)"
    return Term(name, weight, f"step.progress * ({code})" if code and rng.random() < 0.03 else code)
