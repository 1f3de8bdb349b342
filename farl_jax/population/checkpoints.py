"""Scores a population's policies while it trains, and keeps each lane's best.

A deterministic policy can fall into a loop at one checkpoint and not at the next, while its training episodes go on
succeeding. A final training therefore delivers the best of its last few checkpoints.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from farl_jax.designs.results import Score
from farl_jax.population.metrics import Fault
from farl_jax.population.policy import Policy
from farl_jax.population.training import Training
from farl_jax.tasks.rollouts import Rollouts

# Scores the policies of the lanes in some rows. A result is None if an episode turned non-finite.
Scorer = Callable[[list[int], list[Policy]], Sequence[tuple[Score, Rollouts] | None]]


class Scored(NamedTuple):
    """A lane's policy after `steps` training steps, with its score and its recorded episodes."""

    policy: Policy
    score: Score
    rollouts: Rollouts
    steps: int


def with_current_policies(best: dict[int, Scored], training: Training, score: Scorer) -> dict[int, Scored]:
    """Score the lanes' current policies, and return the better of each and its lane's `best` so far, by row.

    A tie goes to the current policy. A lane that has a fault or cannot be scored is left out. A score's `steps` count
    the episodes of every checkpoint, since all were played.
    """
    rows, policies, kept = np.flatnonzero(training.faults == Fault.OK).tolist(), training.policies, {}
    for row, pair in zip(rows, score(rows, [policies[row] for row in rows]) if rows else (), strict=True):
        if pair:
            curve = training.curve(row)
            options = [Scored(policies[row], *pair, curve[-1].steps if curve else 0), *filter(None, [best.get(row)])]
            chosen, played = max(options, key=lambda o: o.score.standing), sum(o.score.steps for o in options)
            kept[row] = chosen._replace(score=dataclasses.replace(chosen.score, steps=played))
    return kept
