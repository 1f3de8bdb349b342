"""The LiMEN baseline (Jaswal et al., 2026), which evolves observation and reward programs together.

Each island is a MAP-Elites archive: a grid over the reward program's size and the observation's width, in which each
cell keeps its best design.
"""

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
from farl_jax.runs.entries import Entry, fitnesses, ranked

Cell = tuple[int, ...]
Island = dict[Cell, Entry]
_MIGRATING_SHARE = 0.1


def cell_of(features: tuple[int, ...], all_features: list[tuple[int, ...]], bins: int) -> Cell:
    """Return a design's grid cell. Each feature is binned between its smallest and largest value in `all_features`."""
    spans = zip(features, np.min(all_features, axis=0), np.ptp(all_features, axis=0), strict=True)
    return tuple(min(bins - 1, int(bins * (value - low) / (span or 1))) for value, low, span in spans)


def insert_if_better(island: Island, cell: Cell, entry: Entry) -> None:
    """Put the entry in the island's cell if the cell is empty or holds a worse one.

    An entry that passed the cascade's short run has trained for longer, and beats any entry that did not.
    """
    if cell not in island or (entry.steps, entry.standing) > (island[cell].steps, island[cell].standing):
        island[cell] = entry


def migrate(islands: list[Island]) -> None:
    """Copy the top tenth of each island, and at least its best design, to the next island in a ring."""
    emigrants = [
        sorted(island.items(), key=lambda item: (-item[1].steps, item[1].violation, -item[1].score))[
            : math.ceil(_MIGRATING_SHARE * len(island))
        ]
        for island in islands
    ]
    for i, migrants in enumerate(emigrants):
        for cell, entry in migrants:
            insert_if_better(islands[(i + 1) % len(islands)], cell, entry)


def parent_source(draw: float) -> Literal["island", "elites", "fitness"]:
    """Choose where a parent comes from, given a uniform random `draw` in [0, 1).

    It is drawn uniformly from the slot's island, uniformly from the best designs of all islands, or from the slot's
    island in proportion to its score.
    """
    return "island" if draw < 0.2 else "elites" if draw < 0.9 else "fitness"


def distant(island: Island, cell: Cell) -> list[Entry]:
    """Return the island's entries in the two cells that are furthest from `cell`."""
    others = sorted((other for other in island if other != cell), key=lambda other: -math.dist(other, cell))
    return [island[other] for other in others[:2]]


@dataclass(frozen=True, kw_only=True)
class Limen(Scheme):
    """The LiMEN method.

    Attributes:
        islands: The number of islands.
        bins: The number of bins along each axis of an island's grid.
        elites: The number of best designs, over all islands, from which most parents are drawn.
        migration: The number of candidates between two migrations. It counts candidates because a generation in the
            paper is a single candidate.
        short_share: The length of the cascade's short run, as a share of the full training.
        threshold: The score that a design must reach in the short run to be trained in full.
        seeds: The number of seeds for the full training.
    """

    islands: Size
    bins: Size
    elites: Size
    migration: Size
    short_share: Share
    threshold: float
    seeds: Seeds

    writes_observations: ClassVar[bool] = True

    def cascade(self) -> Cascade:
        return Cascade(self.short_share, self.threshold, self.seeds)

    def archive(self, past: History) -> tuple[list[Island], dict[str, Cell]]:
        """Rebuild the islands from the history. Also return, by design id, the cell that each design got on arrival."""
        islands: list[Island] = [{} for _ in range(self.islands)]
        features: list[tuple[int, ...]] = []
        cells = {}
        for count, entry in enumerate(past.entries, 1):
            features.append((len(list(ast.walk(ast.parse(entry.design.reward)))), past.width(entry.design.observation)))
            cells[entry.design.id] = cell_of(features[-1], features, self.bins)
            insert_if_better(islands[island_of(entry)], cells[entry.design.id], entry)
            if count % self.migration == 0:
                migrate(islands)
        return islands, cells

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        (islands, cells), elites = self.archive(past), ranked(past.entries)[: self.elites]
        earlier_slots, assignments = sum(map(self.size, range(len(past.generations)))), []
        for home in (slot % self.islands for slot in range(earlier_slots, earlier_slots + count)):
            if not islands[home]:
                assignments.append(Assignment("fresh", purpose=island_name(home)))
                continue
            source = parent_source(rng.random())
            pool = elites if source == "elites" else list(islands[home].values())
            scores = np.array(fitnesses(pool))
            weights = scores - min(0, scores.min()) + 1e-9 if source == "fitness" else np.ones(len(pool))
            parent = pool[rng.choice(len(pool), p=weights / weights.sum())]
            shown = {e.design.id: e for e in [*elites[:3], *distant(islands[home], cells[parent.design.id])]}
            others = tuple(entry for design_id, entry in shown.items() if design_id != parent.design.id)
            assignments.append(Assignment("codesign", (parent,), others, island_name(home)))
        return assignments
