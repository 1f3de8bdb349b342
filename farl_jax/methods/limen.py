"""LiMEN (Jaswal et al., 2026): observation and reward evolve together, by MAP-Elites on islands."""

import ast
import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from farl_jax.methods.budget import Seeds
from farl_jax.methods.generations.scheme import (
    Assignment,
    Cascade,
    History,
    Scheme,
    Share,
    Size,
    island_name,
    island_of,
)
from farl_jax.runs.entries import Entry, ranked

Cell = tuple[int, ...]
Island = dict[Cell, Entry]
_MIGRATING = 0.1


def cell_of(features: tuple[int, ...], seen: list[tuple[int, ...]], bins: int) -> Cell:
    """Each feature's bin, between the least and the most that have been seen."""
    spans = zip(features, np.min(seen, axis=0), np.ptp(seen, axis=0), strict=True)
    return tuple(min(bins - 1, int(bins * (value - low) / (span or 1))) for value, low, span in spans)


def settle(island: Island, cell: Cell, entry: Entry) -> None:
    """A cell keeps its best. One that passed the cascade is better than any that did not."""
    if cell not in island or (entry.steps, entry.score) > (island[cell].steps, island[cell].score):
        island[cell] = entry


def migrate(islands: list[Island]) -> None:
    """The top tenth of each island, and at least its best, is copied to the next one in a ring."""
    leaving = [
        sorted(island.items(), key=lambda held: (-held[1].steps, -held[1].score))[: math.ceil(_MIGRATING * len(island))]
        for island in islands
    ]
    for i, migrants in enumerate(leaving):
        for cell, entry in migrants:
            settle(islands[(i + 1) % len(islands)], cell, entry)


def parent_source(draw: float) -> Literal["island", "elites", "fitness"]:
    return "island" if draw < 0.2 else "elites" if draw < 0.9 else "fitness"


def distant(island: Island, cell: Cell) -> list[Entry]:
    """The holders of the two other cells that are furthest from this one."""
    others = sorted((other for other in island if other != cell), key=lambda other: -math.dist(other, cell))
    return [island[other] for other in others[:2]]


@dataclass(frozen=True, kw_only=True)
class Limen(Scheme):
    """Islands migrate after every `migration` candidates, since the paper's generation is one candidate."""

    islands: Size
    bins: Size
    elites: Size
    migration: Size
    short_share: Share
    threshold: float
    seeds: Seeds

    observes: ClassVar[bool] = True

    def cascade(self) -> Cascade:
        return Cascade(self.short_share, self.threshold, self.seeds)

    def archive(self, past: History) -> tuple[list[Island], dict[str, Cell]]:
        """The islands, and by design the cell that it was given as it came."""
        islands: list[Island] = [{} for _ in range(self.islands)]
        seen: list[tuple[int, ...]] = []
        cells = {}
        for count, entry in enumerate(past.entries, 1):
            seen.append((len(list(ast.walk(ast.parse(entry.design.reward)))), past.width(entry.design.observation)))
            cells[entry.design.id] = cell_of(seen[-1], seen, self.bins)
            settle(islands[island_of(entry)], cells[entry.design.id], entry)
            if count % self.migration == 0:
                migrate(islands)
        return islands, cells

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        (islands, cells), elites = self.archive(past), ranked(past.entries)[: self.elites]
        dealt, assignments = sum(map(self.size, range(len(past.generations)))), []
        for home in (place % self.islands for place in range(dealt, dealt + count)):
            if not islands[home]:
                assignments.append(Assignment("fresh", purpose=island_name(home)))
                continue
            source = parent_source(rng.random())
            pool = elites if source == "elites" else list(islands[home].values())
            scores = np.array([entry.score for entry in pool])
            odds = scores - min(0, scores.min()) + 1e-9 if source == "fitness" else np.ones(len(pool))
            parent = pool[rng.choice(len(pool), p=odds / odds.sum())]
            shown = {e.design.id: e for e in [*elites[:3], *distant(islands[home], cells[parent.design.id])]}
            others = tuple(entry for name, entry in shown.items() if name != parent.design.id)
            assignments.append(Assignment("codesign", (parent,), others, island_name(home)))
        return assignments
