"""Eureka (Ma et al., 2024): each generation revises the last one's winner, from a reflection on its training."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from farl_jax.methods.generations.scheme import Assignment, History, Scheme
from farl_jax.runs.entries import Entry, ranked


def carried_forward(generations: list[list[Entry]]) -> Entry | None:
    """The winner of the latest generation that had one, even if an earlier one did better."""
    return next((ranked(generation)[0] for generation in reversed(generations) if generation), None)


@dataclass(frozen=True, kw_only=True)
class Eureka(Scheme):
    uniform: ClassVar[bool] = True

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        parent = carried_forward(past.generations)
        return [Assignment("reflect", (parent,)) if parent else Assignment("fresh")] * count
