"""Tracks which designs have a slot in the wave that FARL is planning, and enforces the wave's limits."""

from collections.abc import Collection
from typing import Any

from farl_jax.learners import Learner
from farl_jax.population.layout import static_signature
from farl_jax.runs.entries import Candidate


class WaveSlots:
    """The slots of one wave.

    It holds up to `size` designs, whose learners have at most `populations` different shapes, since each shape is
    compiled separately. `done` has the ids of designs that have already trained for this wave's steps, and need no
    slot.

    Attributes:
        candidates: The designs in the wave, by id.
        purposes: By design id, why the design is in the wave.
    """

    def __init__(self, size: int, populations: int, done: Collection[str] = ()) -> None:
        self._size, self._populations, self._done = size, populations, done
        self.candidates: dict[str, Candidate] = {}
        self.purposes: dict[str, str] = {}

    @property
    def free(self) -> int:
        """The number of empty slots."""
        return self._size - len(self.candidates)

    @property
    def shapes(self) -> set[Any]:
        """The distinct static signatures of the learners in the wave."""
        return {static_signature(design.learner) for design, _ in self.candidates.values()}

    def holds(self, design_id: str) -> bool:
        """Tell whether the design is in the wave, or has already trained for this wave's steps."""
        return design_id in self.candidates or design_id in self._done

    def fits_shapes(self, *learners: Learner) -> bool:
        """Tell whether these learners can join without exceeding the limit on shapes. It ignores `free`."""
        return len(self.shapes | set(map(static_signature, learners))) <= self._populations

    def add(self, *additions: tuple[Candidate, str]) -> bool:
        """Add all of the (candidate, purpose) pairs and return True, or add none and return False if they do not fit.

        A design that `holds` already reports takes no new slot, and keeps its purpose.
        """
        new = [(candidate, purpose) for candidate, purpose in additions if not self.holds(candidate.design.id)]
        if len(new) > self.free or not self.fits_shapes(*(candidate.design.learner for candidate, _ in new)):
            return False
        for candidate, purpose in new:
            self.candidates[candidate.design.id], self.purposes[candidate.design.id] = candidate, purpose
        return True
