"""Draws observation programs for the built-in proposer: the raw observation with extra features, or a subset."""

import itertools

import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.programs.contract import MAX_OBSERVATION
from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.hints import reads
from farl_jax.tasks.interface import Field, Interface

# The maximum number of features that `augmented` appends, apart from one-hot codes.
_MAX_FEATURES = 5
_TEMPLATE = '''"""Written by the built-in proposer."""

import jax.numpy as jnp


def observe(obs):
    features = [
{features}    ]
    return jnp.concatenate([{raw}*map(jnp.ravel, features)])
'''


def augmented(analysis: Analysis, interface: Interface, rng: np.random.Generator) -> str:
    """Return the source of a program that appends derived features to the raw observation.

    The features are one-hot codes of categorical scalars, and a few counts, norms, distances and differences. Those
    that correlate with the outcome, or that read a field named in the hint, are more likely to be drawn.
    """
    free_size, lines = MAX_OBSERVATION - interface.visible, []
    reward_only = [field.name for field in interface.fields if field.reward_only]
    for field in _visible(interface):
        if field.categories and not field.shape and len(field.categories) <= free_size and rng.random() < 0.8:
            lines.append(f"obs.{field.name} == jnp.array({list(field.categories.values())})")
            free_size -= len(field.categories)
    strength = {signal.name: abs(correlation) for signal, correlation in analysis.drivers}
    levels = sorted((f for f in analysis.features if f.kind == "level"), key=lambda f: -strength.get(f.name, 0))
    candidates = [
        *signals.category_counts(interface),
        *(feature for feature in analysis.features if feature.kind != "level"),
        *itertools.starmap(signals.difference, itertools.combinations(levels[:3], 2)),
    ]
    candidates = [feature for feature in candidates if not reads(feature.code("obs"), reward_only)]
    if candidates and free_size > 0:
        odds = np.array([0.1 + strength.get(f.name, 0) + reads(f.code("obs"), analysis.hinted) for f in candidates])
        chosen = rng.choice(
            len(candidates), min(_MAX_FEATURES, free_size, len(candidates)), replace=False, p=odds / odds.sum()
        )
        lines += [candidates[i].code("obs") for i in sorted(chosen)]
    return _source(lines, "obs.vector, ") if lines else RAW_OBSERVATION


def subset(analysis: Analysis, interface: Interface, rng: np.random.Generator) -> str:
    """Return the source of a program that keeps only some of the fields.

    It keeps those that the best signals read or the hint names, and about 40% or 80% of the others.
    """
    best = [*analysis.drivers[:1], *(events[0] for events in analysis.subgoals)]
    best_code = " ".join(ranked.signal.code for ranked in best)
    share, free_size, lines = rng.choice([0.4, 0.8]), MAX_OBSERVATION, []
    for field in _visible(interface):
        wanted = reads(best_code, [field.name]) or field.name in analysis.hinted or rng.random() < share
        if wanted and np.size(field.index) <= free_size:
            lines.append(f"obs.{field.name}")
            free_size -= np.size(field.index)
    return _source(lines, "") if 0 < len(lines) < len(_visible(interface)) else RAW_OBSERVATION


def _visible(interface: Interface) -> list[Field]:
    return [field for field in interface.fields if not field.reward_only]


def _source(lines: list[str], raw: str) -> str:
    return _TEMPLATE.format(features="".join(f"        {line},\n" for line in lines), raw=raw)
