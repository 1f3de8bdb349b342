"""What sets one baseline apart: its sizes, and whom it asks to revise what."""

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
from farl_jax.proposers.proposer import LARGEST_REQUEST
from farl_jax.proposers.request import Operator
from farl_jax.runs.entries import Entry
from farl_jax.runs.episodes import Episodes

Size = Annotated[int, Ge(1), Le(4096)]
Share = Annotated[float, Ge(0), Le(1)]


class Assignment(NamedTuple):
    """One place in a generation. `purpose` is stored with the design that takes it."""

    operator: Operator
    parents: tuple[Entry, ...] = ()
    others: tuple[Entry, ...] = ()
    purpose: str = "new"


@dataclass(frozen=True)
class History:
    """The sound designs of each generation, in order and at their deepest. `width` is of an observation program."""

    generations: list[list[Entry]]
    seed: int
    width: Callable[[str], int]

    @property
    def entries(self) -> list[Entry]:
        return [entry for generation in self.generations for entry in generation]


class Cascade(NamedTuple):
    """A run on one seed for a `share` of the depth must reach `threshold` before a full one on `seeds`."""

    share: float
    threshold: float
    seeds: int


@dataclass(frozen=True, kw_only=True)
class Scheme:
    """`candidates` in all, `population` a generation but for the `first`, each trained for `steps`."""

    candidates: Size
    population: Size
    first: Size | None = None
    steps: Steps | None = None

    observes: ClassVar[bool] = False  # writes observation programs, and is shown the last refusals
    blind: ClassVar[bool] = False  # sees the probe alone
    rated: ClassVar[bool] = False
    uniform: ClassVar[bool] = False  # a generation's asks are all equal

    capabilities: ClassVar[Capabilities] = Capabilities(several_learners=False, start=True)

    def start(self, setup: Setup) -> Strategy:
        """Return the strategy for one search. A resumed run keeps its steps per design, and gains generations."""
        # These two modules import this one.
        from farl_jax.methods.generations.method import GenerationalStrategy
        from farl_jax.methods.generations.schedule import schedule_for

        if setup.observations:
            raise UserError("this method takes only `start` files that define a reward")
        if len(setup.controls) > self.size(0):
            raise UserError(
                f"`start` has more files than the {self.size(0)} places of a generation; raise method.first"
            )
        scheme = dataclasses.replace(self, steps=self.steps or setup.stored_settings.get("steps"))
        graded = Episodes.public(setup.probe).graded
        return GenerationalStrategy(setup, schedule_for(scheme, setup.budget, setup.learners[0], graded))

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        raise NotImplementedError

    def cascade(self) -> Cascade:
        return Cascade(0.0, 0.0, 1)

    @property
    def sizes(self) -> list[int]:
        """Of the planned generations."""
        first = min(self.first or self.population, self.candidates)
        whole, rest = divmod(self.candidates - first, self.population)
        return [first, *[self.population] * whole, *[rest] * (rest > 0)]

    def size(self, generation: int) -> int:
        return self.sizes[generation] if generation < len(self.sizes) else self.population

    def scaled(self, by: Baselines) -> Self:
        """To no less than two generations of two."""
        population = max(2, round(self.population * by.breadth))
        candidates = max(2 * population, round(self.candidates * by.breadth * by.length))
        first = self.first and max(2, round(self.first * by.breadth))
        return dataclasses.replace(self, candidates=candidates, population=population, first=first)


def grouped(assignments: list[Assignment]) -> list[tuple[Assignment, int]]:
    """Equal asks share a request."""
    groups: list[tuple[Assignment, int]] = []
    for ask in assignments:
        for i, (other, count) in enumerate(groups):
            if other == ask and count < LARGEST_REQUEST:
                groups[i] = ask, count + 1
                break
        else:
            groups.append((ask, 1))
    return groups


def island_name(index: int) -> str:
    return f"island {index}"


def island_of(entry: Entry) -> int:
    return int(entry.purpose.split()[-1])


def normalised(values: list[float], among: list[float]) -> np.ndarray:
    """From 0 at the least of `among` to 1 at the most; 0 where those are equal."""
    return (np.array(values, float) - min(among)) / (max(among) - min(among) or 1.0)


def softmax(values: np.ndarray) -> np.ndarray:
    odds = np.exp(values - values.max())
    return odds / odds.sum()
