"""Tunes a design's hyperparameters and reward term weights with Optuna's TPE (tree-structured Parzen estimator).

This is the FARL paper's conditional training configuration (D.3). A recipe here is a design apart from its learner's
hyperparameters and its term weights. `generation.generate` calls `tune_design` for the best design.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import optuna

from farl_jax.designs.design import Design
from farl_jax.learners import SearchRange
from farl_jax.learners.settings import tunable_settings
from farl_jax.methods.farl.learning_curves import learner_fault
from farl_jax.programs.contract import is_summed
from farl_jax.runs.entries import Entry, fitnesses

_RANDOM_TRIALS = 3  # TPE samples at random until it has this many trials.
_WEIGHT_PREFIX = "weight of "  # It marks a term's weight among the names of the tuned parameters.


WEIGHTS = SearchRange(1 / 3, 3, True)  # The range of a term's weight is positive, so that no term changes sign.


def domain_of(entry: Entry) -> dict[str, SearchRange]:
    """Return the range of each parameter to tune, by name.

    The hyperparameters' ranges are the proposer's if it gave any, and otherwise the learner's `search_space`, widened
    to hold the design's own values. Each reward term that is switched on adds a range for its weight.
    """
    proposed = {name: SearchRange(low, high, 0 < 3 * low < high) for name, (low, high) in entry.origin.domain.items()}
    learner, own = entry.design.learner, tunable_settings(entry.design.learner)
    domain = proposed or {name: _widened(span, own.get(name, span.low)) for name, span in learner.search_space.items()}
    terms = [name for name in entry.results[0].curve[-1].terms if is_summed(name) and entry.design.weights.get(name, 1)]
    return domain | {_WEIGHT_PREFIX + name: WEIGHTS for name in terms}


def _widened(span: SearchRange, value: float) -> SearchRange:
    """Return the range extended to the value, unless that is a zero, which a logarithmic range cannot hold."""
    return span if span.log and value <= 0 else SearchRange(min(span.low, value), max(span.high, value), span.log)


def contracted(span: SearchRange, best: float) -> SearchRange:
    """Return a range of half the width, centred on `best` and clipped to the original range.

    The width of a logarithmic range is measured on the logarithmic scale.
    """
    to_scale, from_scale = (math.log, math.exp) if span.log else (float, float)
    centre, radius = to_scale(min(max(best, span.low), span.high)), (to_scale(span.high) - to_scale(span.low)) / 4
    return SearchRange(
        max(span.low, from_scale(centre - radius)), min(span.high, from_scale(centre + radius)), span.log
    )


def may_contract(scores: Sequence[float], frontier_open: bool, floor: float = 0.0) -> bool:
    """Tell whether the ranges may be narrowed around the best trial.

    `scores` are those of one recipe's trials without a fault, at one training length. A single trial shows no better
    region, and neither do equal scores of at most `floor`, the outcome of random actions. `frontier_open` also rules it
    out: it says that the design scores no more than that and still misses a milestone.
    """
    flat_and_poor = len(set(scores)) == 1 and scores[0] <= floor
    return len(scores) > 1 and not flat_and_poor and not frontier_open


def same_recipe(a: Design, b: Design) -> bool:
    """Tell whether two designs have the same hidden layers, and differ at most in their learner and term weights."""
    return a.learner.hidden == b.learner.hidden and dataclasses.replace(a, learner=b.learner, weights=b.weights) == b


def tune_design(
    best: Entry, history: Sequence[Entry], frontier_open: bool, iteration: int, count: int, floor: float = 0.0
) -> list[Design]:
    """Return `count` variants of the best entry's design, with hyperparameters and term weights drawn by TPE.

    The study is rebuilt on each call from the entries in `history` that have the same kind of learner, the same
    training steps and no fault. `iteration` is the wave's number, which seeds the sampler. `frontier_open` and `floor`
    are passed to `may_contract`.
    """
    design, domain = best.design, domain_of(best)
    comparable = [
        e for e in history if (e.steps, e.design.learner.name, e.status) == (best.steps, design.learner.name, "ok")
    ]
    trials = [entry for entry in comparable if not (learner_fault(entry) or entry.inherited)]
    recipe_trials = [entry for entry in trials if same_recipe(entry.design, design)]
    if may_contract([entry.score for entry in recipe_trials], frontier_open, floor):
        centre = _values(max(recipe_trials, key=lambda entry: entry.standing).design, design, domain)
        domain = {name: contracted(span, centre[name]) for name, span in domain.items()}
    space = {name: optuna.distributions.FloatDistribution(s.low, s.high, s.log) for name, s in domain.items()}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # Each parameter is modelled separately, because trials with another reward have no values for this one's weights.
    sampler = optuna.samplers.TPESampler(seed=42 + iteration, n_startup_trials=_RANDOM_TRIALS, multivariate=False)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for entry, fitness in zip(trials, fitnesses(trials), strict=True):
        values = _values(entry.design, design, domain)
        in_range = {name: value for name, value in values.items() if domain[name].low <= value <= domain[name].high}
        study.add_trial(
            optuna.trial.create_trial(params=in_range, distributions={n: space[n] for n in in_range}, value=fitness)
        )
    return [_with_values(design, study.ask(dict(space)).params, domain) for _ in range(count)]


def _values(design: Design, target: Design, domain: Mapping[str, SearchRange]) -> dict[str, float]:
    """Return a design's values of the parameters in `domain`. Weights count only if it has the `target`'s reward."""
    values = {name: value for name, value in tunable_settings(design.learner).items() if name in domain}
    if design.reward == target.reward:
        values |= {
            n: design.weights.get(n.removeprefix(_WEIGHT_PREFIX), 1.0) for n in domain if n.startswith(_WEIGHT_PREFIX)
        }
    return values


def _with_values(design: Design, drawn: Mapping[str, float], domain: Mapping[str, SearchRange]) -> Design:
    """Return the design with the drawn values, rounded to four significant digits and clipped to their ranges."""
    values = {name: min(max(float(f"{v:.4g}"), domain[name].low), domain[name].high) for name, v in drawn.items()}
    weights = {
        name.removeprefix(_WEIGHT_PREFIX): values.pop(name) for name in list(values) if name.startswith(_WEIGHT_PREFIX)
    }
    learner = design.learner.replace(**values)
    return dataclasses.replace(design, learner=learner, weights=design.weights | weights)
