"""A control for the search methods, which trains as many designs as they do but gives the proposer no feedback."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from farl_jax.methods.generations.scheme import Assignment, History, Scheme


@dataclass(frozen=True, kw_only=True)
class Independent(Scheme):
    """The method that writes every design from scratch, from the probe alone."""

    blind: ClassVar[bool] = True
    uniform: ClassVar[bool] = True

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        return [Assignment("fresh")] * count
