"""R2E (Chang et al., 2026): explorers, guardians and evolvers work from an elite pool, in shares that shift."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from farl_jax.methods.generations.scheme import Assignment, History, Scheme, Size
from farl_jax.runs.entries import Entry


class Roles(NamedTuple):
    explorers: int
    guardians: int
    evolvers: int


def dynamic_roles(count: int, t: int, iterations: int) -> Roles:
    """E = ceil(N (1 - (t - 1) / (T - 1))), G = floor((N - E) / 2), for t from 1. Past T it stays as at T."""
    explorers = -(-count * max(0, iterations - t) // max(1, iterations - 1))
    guardians = (count - explorers) // 2
    return Roles(explorers, guardians, count - explorers - guardians)


def fixed_roles(count: int) -> Roles:
    return Roles(count // 3, count // 3, count - 2 * (count // 3))


def elite_pool(entries: list[Entry], size: int) -> list[Entry]:
    """Best first. Once it is full, only a strictly better newcomer replaces the worst, as a stable sort has it."""
    return sorted(entries, key=lambda entry: -entry.score)[:size]


def role_assignments(roles: Roles, elite: list[Entry], rng: np.random.Generator) -> list[Assignment]:
    """All see rank 1; explorers and evolvers also one of the other ranks. With none, an evolver explores."""
    if not elite:
        return [Assignment("fresh")] * sum(roles)

    def pair() -> tuple[Entry, ...]:
        return (elite[0], elite[rng.integers(1, len(elite))]) if len(elite) > 1 else (elite[0],)

    return [
        *(Assignment("explore", pair()) for _ in range(roles.explorers)),
        *[Assignment("guard", (elite[0],))] * roles.guardians,
        *(Assignment("evolve" if len(elite) > 1 else "explore", pair()) for _ in range(roles.evolvers)),
    ]


@dataclass(frozen=True, kw_only=True)
class R2e(Scheme):
    elites: Size
    schedule: Literal["dynamic", "fixed"]

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        t = len(past.generations) + 1
        roles = fixed_roles(count) if self.schedule == "fixed" else dynamic_roles(count, t, len(self.sizes))
        return role_assignments(roles, elite_pool(past.entries, self.elites), rng)
