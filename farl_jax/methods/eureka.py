"""The Eureka baseline (Ma et al., 2024), in which each generation revises the previous generation's best reward."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from farl_jax.methods.generations.scheme import Assignment, History, Scheme
from farl_jax.runs.entries import Entry, ranked


def latest_winner(generations: list[list[Entry]]) -> Entry | None:
    """Return the best entry of the latest generation that has any, even if an earlier generation did better."""
    return next((ranked(generation)[0] for generation in reversed(generations) if generation), None)


@dataclass(frozen=True, kw_only=True)
class Eureka(Scheme):
    """The Eureka method. The proposer reflects on the parent's training curves, and then revises its reward."""

    uniform: ClassVar[bool] = True

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        parent = latest_winner(past.generations)
        return [Assignment("reflect", (parent,)) if parent else Assignment("fresh")] * count
