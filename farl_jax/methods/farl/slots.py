"""The places of a wave, as they are filled."""

from collections.abc import Collection
from typing import Any

from farl_jax.learners import Learner
from farl_jax.population.layout import static_signature
from farl_jax.runs.entries import Candidate


class WaveSlots:
    """Holds `size` designs of at most `populations` shapes. Those `done` at this depth need no place again."""

    def __init__(self, size: int, populations: int, done: Collection[str] = ()) -> None:
        self._size, self._populations, self._done = size, populations, done
        self.candidates: dict[str, Candidate] = {}
        self.purposes: dict[str, str] = {}

    @property
    def free(self) -> int:
        return self._size - len(self.candidates)

    @property
    def shapes(self) -> set[Any]:
        return {static_signature(design.learner) for design, _ in self.candidates.values()}

    def holds(self, design_id: str) -> bool:
        return design_id in self.candidates or design_id in self._done

    def has_room(self, *learners: Learner) -> bool:
        return len(self.shapes | set(map(static_signature, learners))) <= self._populations

    def add(self, *places: tuple[Candidate, str]) -> bool:
        """Give each candidate a place for its purpose: all of them, or none if there is no room for all."""
        new = [(candidate, purpose) for candidate, purpose in places if not self.holds(candidate.design.id)]
        if len(new) > self.free or not self.has_room(*(candidate.design.learner for candidate, _ in new)):
            return False
        for candidate, purpose in new:
            self.candidates[candidate.design.id], self.purposes[candidate.design.id] = candidate, purpose
        return True
