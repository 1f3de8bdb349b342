"""The base class of the generational baselines, and the records and functions that they share.

A baseline subclasses `Scheme` to say which operator and parents each slot of a generation gets. `GenerationalStrategy`
does the rest.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
from annotated_types import Ge, Le

from farl_jax.errors import UserError
from farl_jax.methods.budget import Baselines, Steps
from farl_jax.methods.method import Capabilities, Strategy
from farl_jax.methods.setup import Setup
from farl_jax.proposers.proposer import MAX_DESIGNS_PER_REQUEST
from farl_jax.proposers.request import Operator
from farl_jax.runs.entries import Entry
from farl_jax.runs.episodes import Episodes

Size = Annotated[int, Ge(1), Le(4096)]
Share = Annotated[float, Ge(0), Le(1)]


class Assignment(NamedTuple):
    """What the proposer is asked to write for one slot of a generation.

    Attributes:
        operator: How to write the design.
        parents: The entries that the operator works from.
        others: Further entries that the proposer is shown.
        purpose: The label that is stored with the design. Methods with islands store the island's name in it.
    """

    operator: Operator
    parents: tuple[Entry, ...] = ()
    others: tuple[Entry, ...] = ()
    purpose: str = "new"


@dataclass(frozen=True)
class History:
    """The results from which a scheme plans its next generation.

    Attributes:
        generations: For each finished generation, the last entry of each design, unless that entry has a fault.
        seed: The search's seed.
        width: Returns the number of features of an observation program, given its source.
    """

    generations: list[list[Entry]]
    seed: int
    width: Callable[[str], int]

    @property
    def entries(self) -> list[Entry]:
        return [entry for generation in self.generations for entry in generation]


class Cascade(NamedTuple):
    """A short run on one seed that decides which designs get the full training.

    Attributes:
        share: The length of the short run, as a share of the full training. Zero means that there is no short run.
        threshold: The score that a design must reach in the short run.
        seeds: The number of seeds for the full training.
    """

    share: float
    threshold: float
    seeds: int


@dataclass(frozen=True, kw_only=True)
class Scheme:
    """A method that evolves programs in generations under one fixed learner. A subclass defines `assignments`.

    Attributes:
        candidates: The planned number of designs over all generations.
        population: The number of designs in a generation.
        first: The number of designs in the first generation, if it differs from `population`.
        steps: The training steps per lane. By default they are the most that the budget allows.
        writes_observations: Whether the proposer also writes observation programs, and is shown the last two refusals.
        blind: Whether the proposer sees the probe alone, so that no episodes are recorded for it.
        rated: Whether the proposer is asked to rate each of its designs.
        uniform: Whether all assignments of a generation are equal, so that the number of requests can be forecast.
    """

    candidates: Size
    population: Size
    first: Size | None = None
    steps: Steps | None = None

    writes_observations: ClassVar[bool] = False
    blind: ClassVar[bool] = False
    rated: ClassVar[bool] = False
    uniform: ClassVar[bool] = False

    capabilities: ClassVar[Capabilities] = Capabilities(several_learners=False, start=True)

    def start(self, setup: Setup) -> Strategy:
        """Return the strategy for one search.

        A resumed run keeps its training steps per lane, so a larger budget gives it more generations.
        """
        # These two modules import this one, so importing them at the top would be circular.
        from farl_jax.methods.generations.method import GenerationalStrategy
        from farl_jax.methods.generations.schedule import schedule_for

        if setup.observations:
            raise UserError("this method takes only `start` files that define a reward")
        if setup.given > self.size(0):
            raise UserError(
                f"`start` has more files than the {self.size(0)} slots of the first generation; raise method.first"
            )
        scheme = dataclasses.replace(self, steps=self.steps or setup.stored_settings.get("steps"))
        graded = Episodes.from_rollouts(setup.probe).graded
        return GenerationalStrategy(setup, schedule_for(scheme, setup.budget, setup.learners[0], graded, setup.final))

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        """Return what the proposer should write for each of the next generation's `count` slots."""
        raise NotImplementedError

    def cascade(self) -> Cascade:
        """Return the scheme's cascade. By default there is no short run, and designs train on one seed."""
        return Cascade(0.0, 0.0, 1)

    @property
    def sizes(self) -> list[int]:
        """The number of designs in each planned generation."""
        first = min(self.first or self.population, self.candidates)
        whole, rest = divmod(self.candidates - first, self.population)
        return [first, *[self.population] * whole, *[rest] * (rest > 0)]

    def size(self, generation: int) -> int:
        """Return the number of designs in a generation, counted from 0. One beyond the plan has `population`."""
        return self.sizes[generation] if generation < len(self.sizes) else self.population

    def scaled(self, by: Baselines) -> Self:
        """Return the scheme resized by a budget's factors, to no fewer than two generations of two designs."""
        population = max(2, round(self.population * by.breadth))
        candidates = max(2 * population, round(self.candidates * by.breadth * by.length))
        first = self.first and max(2, round(self.first * by.breadth))
        return dataclasses.replace(self, candidates=candidates, population=population, first=first)


def group_assignments(assignments: list[Assignment]) -> list[tuple[Assignment, int]]:
    """Group equal assignments into requests, and return each with its count, which is at most
    `MAX_DESIGNS_PER_REQUEST`.
    """
    groups: list[tuple[Assignment, int]] = []
    for assignment in assignments:
        for i, (other, count) in enumerate(groups):
            if other == assignment and count < MAX_DESIGNS_PER_REQUEST:
                groups[i] = assignment, count + 1
                break
        else:
            groups.append((assignment, 1))
    return groups


def island_name(index: int) -> str:
    """Return the `purpose` that records a design's island."""
    return f"island {index}"


def island_of(entry: Entry) -> int:
    """Return the index of the entry's island, read from the `purpose` that `island_name` wrote."""
    return int(entry.purpose.split()[-1])


def normalised(values: list[float], among: list[float]) -> np.ndarray:
    """Scale `values` so that the minimum of `among` maps to 0 and its maximum to 1, or to 0 if the two are equal."""
    return (np.array(values, float) - min(among)) / (max(among) - min(among) or 1.0)


def softmax(values: np.ndarray) -> np.ndarray:
    weights = np.exp(values - values.max())
    return weights / weights.sum()
