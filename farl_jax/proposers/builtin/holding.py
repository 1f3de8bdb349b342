"""Draws rewards that pay in every step for holding an object and for how near to its goal it is.

Where no episode ends early, nothing is gained by putting off a subgoal, so each can pay for as long as it holds. That
teaches a policy to keep its grip, which a bonus for the first time does not.
"""

import numpy as np

from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.association import draw
from farl_jax.proposers.builtin.features import less, round_significant
from farl_jax.proposers.builtin.recipe import Term
from farl_jax.proposers.builtin.terms import Rng, log_uniform, term_of

CARRYING = "carrying"  # The name of the main term.


def can_hold(analysis: Analysis) -> bool:
    """Tell whether there is an object to carry, in episodes that all last equally long."""
    return not analysis.ends_early and any(chain.carry for chain in analysis.chains)


def holding_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw such a reward. Its main term pays only near the object, so that knocking it along earns little."""
    options = [(chain.reach, chain.carry) for chain in analysis.chains if chain.carry]
    reach, carry = options[rng.integers(len(options))]
    to_object, to_goal = (analysis.typical(signals.level(feature)) for feature in (reach, carry))
    near = signals.closeness(reach, to_object * log_uniform(rng, 0.12, 0.3))
    progress = f"{round_significant(1.4 * to_goal)} - {carry.code(signals.AFTER)}"
    return [
        Term(CARRYING, log_uniform(rng, 6, 14) / to_goal, f"{near.code} * ({progress})"),
        term_of(signals.closeness(reach, to_object * log_uniform(rng, 0.25, 0.6)), 1),
        term_of(signals.closeness(carry, to_goal * log_uniform(rng, 0.2, 0.5)), log_uniform(rng, 3, 8)),
        *held_subgoal_terms(analysis, rng),
    ]


def held_subgoal_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw a term for each subgoal that pays in every step in which its event is true.

    If the event is that a value passes a threshold, such as an object's height, part of the way there pays in part.
    """
    terms = []
    for subgoal in analysis.subgoals:
        event = draw(subgoal.events, rng, 0.005).signal
        code, weight = event.code, log_uniform(rng, 1, 4)
        if (feature := event.feature) and feature.form == "level" and "&" not in code and event.values.any():
            start, passed = float(np.median(feature.after[: analysis.probe_steps])), feature.after[event.values]
            if gap := round_significant(float(passed[np.abs(passed - start).argmin()]) - start):
                code = f"jnp.clip(({less(feature.code(signals.AFTER), round_significant(start))}) / {gap}, 0, 1)"
                weight = log_uniform(rng, 3, 6)
        terms.append(Term(f"holds_{subgoal.name}", weight, code))
    return terms
