"""Conditional training configuration (D.3): TPE over a learner's domain, and over its reward's term weights."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import optuna

from farl_jax.designs.design import Design
from farl_jax.learners import SearchRange
from farl_jax.learners.settings import tunable_settings
from farl_jax.methods.farl.learning_curves import learner_fault
from farl_jax.programs.contract import is_summed
from farl_jax.runs.entries import Entry

_RANDOM_TRIALS = 3
_WEIGHT = "weight of "


WEIGHTS = SearchRange(1 / 3, 3, True)  # positive, so that no term changes its sign


def domain_of(entry: Entry) -> dict[str, SearchRange]:
    """The proposer's domain, or else the paper's for that kind of learner; and each term that is switched on."""
    proposed = {name: SearchRange(low, high, 0 < 3 * low < high) for name, (low, high) in entry.origin.domain.items()}
    domain = proposed or dict(entry.design.learner.search_space)
    terms = [name for name in entry.results[0].curve[-1].terms if is_summed(name) and entry.design.weights.get(name, 1)]
    return domain | {_WEIGHT + name: WEIGHTS for name in terms}


def contracted(span: SearchRange, best: float) -> SearchRange:
    """Half the support in the sampling coordinate, around the best trial and clipped to the original."""
    forth, back = (math.log, math.exp) if span.log else (float, float)
    centre, reach = forth(min(max(best, span.low), span.high)), (forth(span.high) - forth(span.low)) / 4
    return SearchRange(max(span.low, back(centre - reach)), min(span.high, back(centre + reach)), span.log)


def may_contract(scores: Sequence[float], frontier_open: bool) -> bool:
    """`scores` are the healthy trials of one recipe at one depth. A single one shows no better region."""
    flat_and_poor = len(set(scores)) == 1 and scores[0] <= 0
    return len(scores) > 1 and not flat_and_poor and not frontier_open


def same_recipe(a: Design, b: Design) -> bool:
    return a.learner.hidden == b.learner.hidden and dataclasses.replace(a, learner=b.learner, weights=b.weights) == b


def tuned(best: Entry, history: Sequence[Entry], frontier_open: bool, iteration: int, count: int) -> list[Design]:
    """`count` variants of the design. The study is rebuilt from its learner's healthy entries at the same depth."""
    design, domain = best.design, domain_of(best)
    alike = [
        e for e in history if (e.steps, e.design.learner.name, e.status) == (best.steps, design.learner.name, "ok")
    ]
    trials = [entry for entry in alike if not learner_fault(entry)]
    own = [entry for entry in trials if same_recipe(entry.design, design)]
    if may_contract([entry.score for entry in own], frontier_open):
        centre = _values(max(own, key=lambda entry: entry.score).design, design, domain)
        domain = {name: contracted(span, centre[name]) for name, span in domain.items()}
    space = {name: optuna.distributions.FloatDistribution(s.low, s.high, s.log) for name, s in domain.items()}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # One parameter at a time, since trials with another reward have no say on this one's weights.
    sampler = optuna.samplers.TPESampler(seed=42 + iteration, n_startup_trials=_RANDOM_TRIALS, multivariate=False)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for entry in trials:
        values = _values(entry.design, design, domain)
        inside = {name: value for name, value in values.items() if domain[name].low <= value <= domain[name].high}
        study.add_trial(
            optuna.trial.create_trial(params=inside, distributions={n: space[n] for n in inside}, value=entry.score)
        )
    return [_with_values(design, study.ask(dict(space)).params, domain) for _ in range(count)]


def _values(design: Design, tuned: Design, domain: Mapping[str, SearchRange]) -> dict[str, float]:
    values = {name: value for name, value in tunable_settings(design.learner).items() if name in domain}
    if design.reward == tuned.reward:
        values |= {n: design.weights.get(n.removeprefix(_WEIGHT), 1.0) for n in domain if n.startswith(_WEIGHT)}
    return values


def _with_values(design: Design, drawn: Mapping[str, float], domain: Mapping[str, SearchRange]) -> Design:
    values = {name: min(max(float(f"{v:.4g}"), domain[name].low), domain[name].high) for name, v in drawn.items()}
    weights = {name.removeprefix(_WEIGHT): values.pop(name) for name in list(values) if name.startswith(_WEIGHT)}
    learner = design.learner.replace(**values)
    return dataclasses.replace(design, learner=learner, weights=design.weights | weights)
