"""Draws observation programs: the raw vector with features appended, or some of its fields."""

import itertools

import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.programs.contract import MAX_OBSERVATION
from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.hints import reads
from farl_jax.tasks.interface import Field, Interface

_MOST_FEATURES = 5
_TEMPLATE = '''"""Written by the built-in proposer."""

import jax.numpy as jnp


def observe(obs):
    features = [
{features}    ]
    return jnp.concatenate([{raw}*map(jnp.ravel, features)])
'''


def augmented(analysis: Analysis, interface: Interface, rng: np.random.Generator) -> str:
    """One-hot codes of the categorical scalars, and a few counts, norms, distances and differences."""
    room, lines = MAX_OBSERVATION - interface.visible, []
    hidden = [field.name for field in interface.fields if field.reward_only]
    for field in _visible(interface):
        if field.categories and not field.shape and len(field.categories) <= room and rng.random() < 0.8:
            lines.append(f"obs.{field.name} == jnp.array({list(field.categories.values())})")
            room -= len(field.categories)
    strength = {signal.name: abs(correlation) for signal, correlation in analysis.drivers}
    levels = sorted((f for f in analysis.features if f.kind == "level"), key=lambda f: -strength.get(f.name, 0))
    offers = [
        *signals.category_counts(interface),
        *(feature for feature in analysis.features if feature.kind != "level"),
        *itertools.starmap(signals.difference, itertools.combinations(levels[:3], 2)),
    ]
    offers = [feature for feature in offers if not reads(feature.code("obs"), hidden)]
    if offers and room > 0:
        odds = np.array([0.1 + strength.get(f.name, 0) + reads(f.code("obs"), analysis.hinted) for f in offers])
        chosen = rng.choice(len(offers), min(_MOST_FEATURES, room, len(offers)), replace=False, p=odds / odds.sum())
        lines += [offers[i].code("obs") for i in sorted(chosen)]
    return _source(lines, "obs.vector, ") if lines else RAW_OBSERVATION


def subset(analysis: Analysis, interface: Interface, rng: np.random.Generator) -> str:
    """The fields that the best signals read, and a small or a broad share of the rest."""
    best = [*analysis.drivers[:1], *(stage[0] for stage in analysis.stages)]
    used = " ".join(ranked.signal.code for ranked in best)
    share, room, kept = rng.choice([0.4, 0.8]), MAX_OBSERVATION, []
    for field in _visible(interface):
        wanted = reads(used, [field.name]) or field.name in analysis.hinted or rng.random() < share
        if wanted and np.size(field.index) <= room:
            kept.append(f"obs.{field.name}")
            room -= np.size(field.index)
    return _source(kept, "") if 0 < len(kept) < len(_visible(interface)) else RAW_OBSERVATION


def _visible(interface: Interface) -> list[Field]:
    return [field for field in interface.fields if not field.reward_only]


def _source(lines: list[str], raw: str) -> str:
    return _TEMPLATE.format(features="".join(f"        {line},\n" for line in lines), raw=raw)
