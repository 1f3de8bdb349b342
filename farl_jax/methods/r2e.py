"""The R2E baseline (Chang et al., 2026), in which three roles write new rewards from a pool of the best designs.

The roles' shares of a generation shift from explorers to guardians and evolvers as the search proceeds. FARL uses the
same roles if its `r2e_roles` is set.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from farl_jax.methods.generations.scheme import Assignment, History, Scheme, Size
from farl_jax.runs.entries import Entry


class Roles(NamedTuple):
    """The number of slots for each of R2E's roles. `prompts/operators.md.jinja` has each role's instructions."""

    explorers: int
    guardians: int
    evolvers: int


def dynamic_roles(count: int, t: int, iterations: int) -> Roles:
    """Divide N = `count` slots among the roles in iteration `t` of T = `iterations`, where `t` counts from 1.

    There are E = ceil(N (1 - (t - 1) / (T - 1))) explorers and G = floor((N - E) / 2) guardians, and the rest are
    evolvers. After iteration T the shares stay as they are at T.
    """
    explorers = -(-count * max(0, iterations - t) // max(1, iterations - 1))
    guardians = (count - explorers) // 2
    return Roles(explorers, guardians, count - explorers - guardians)


def fixed_roles(count: int) -> Roles:
    """Divide `count` slots equally among the roles. The evolvers get any remainder."""
    return Roles(count // 3, count // 3, count - 2 * (count // 3))


def elite_pool(entries: list[Entry], size: int) -> list[Entry]:
    """Return the `size` best entries, best first.

    The sort is stable, so a later entry displaces the worst of a full pool only if it is strictly better.
    """
    return sorted(entries, key=lambda entry: entry.standing, reverse=True)[:size]


def role_assignments(roles: Roles, elite: list[Entry], rng: np.random.Generator) -> list[Assignment]:
    """Return an assignment for each slot of each role.

    Every role has the best design as a parent. Explorers and evolvers also get a random other member of the `elite`; if
    there is none, an evolver explores instead. If the pool is empty, all designs are written from scratch.
    """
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
    """The R2E method.

    Attributes:
        elites: The size of the pool of best designs.
        schedule: Whether the roles' shares shift with each generation, or stay equal.
    """

    elites: Size
    schedule: Literal["dynamic", "fixed"]

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        t = len(past.generations) + 1
        roles = fixed_roles(count) if self.schedule == "fixed" else dynamic_roles(count, t, len(self.sizes))
        return role_assignments(roles, elite_pool(past.entries, self.elites), rng)
