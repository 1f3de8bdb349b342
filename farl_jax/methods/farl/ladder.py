"""Maps a search's waves onto the budget's rungs, and works out each wave's size and cost.

A climb has one wave for each generation of each rung. A larger budget climbs the ladder again from the bottom.
"""

import itertools
from dataclasses import dataclass

from farl_jax.methods.budget import Budget, Rung
from farl_jax.methods.plan import RunProgress
from farl_jax.methods.rung_settings import RungSettings


@dataclass(frozen=True)
class Ladder:
    """The schedule of FARL and of `halving`. Its methods take a wave's number, counted from 0.

    Attributes:
        budget: The rungs and the limit on training steps.
        given: The number of the user's own programs. The first wave has at least this many slots.
    """

    budget: Budget
    given: int = 0

    @property
    def height(self) -> int:
        """The number of waves in one climb."""
        return sum(rung.generations for rung in self.budget.rungs)

    def position(self, wave: int) -> tuple[int, int]:
        """Return the index of the wave's rung, and the wave's generation on it. Both are counted from 0."""
        index, generation = 0, wave % self.height
        while generation >= (generations := self.budget.rungs[index].generations):
            index, generation = index + 1, generation - generations
        return index, generation

    def rung(self, wave: int) -> Rung:
        return self.budget.rungs[self.position(wave)[0]]

    def waves_below(self, wave: int) -> range:
        """Return the waves of this climb that were on the rung below the wave's. The lowest rung has none."""
        index, generation = self.position(wave)
        return range(wave - generation - (self.budget.rungs[index - 1].generations if index else 0), wave - generation)

    def steps_below(self, wave: int) -> int | None:
        """Return the training steps of the rung below the wave's, or None on the lowest rung."""
        index, _ = self.position(wave)
        return self.budget.rungs[index - 1].steps if index else None

    def ranking_steps(self, wave: int) -> int:
        """Return the steps at which the wave's new designs are first ranked. A validity rung ranks none."""
        return self.rung(wave + self.rung(wave).validity).steps

    def rung_settings(self, wave: int) -> RungSettings:
        """Return the settings for the wave's lanes.

        They can resume on the following rungs up to the first with another `envs_factor`, unless the budget sets
        `restart`.
        """
        factor, above = self.rung(wave).envs_factor, self.budget.rungs[self.position(wave)[0] + 1 :]
        resumable = itertools.takewhile(lambda rung: rung.envs_factor == factor and not self.budget.restart, above)
        return RungSettings(factor, tuple(rung.steps for rung in resumable))

    def follows_validity(self, wave: int) -> bool:
        """Tell whether the previous wave was on a validity rung, which only checks that designs run."""
        return wave % self.height > 0 and self.rung(wave - 1).validity

    def promoted(self, wave: int) -> int:
        """Return the number of slots for promoted designs. After a validity rung, there is one for every design."""
        return max(self.rung(wave).promoted, self.size(wave - 1) if self.follows_validity(wave) else 0)

    def size(self, wave: int) -> int:
        """Return the wave's number of slots."""
        rung = self.rung(wave)
        return max(self.promoted(wave) + rung.proposed + rung.tests, self.given if wave == 0 else 0, 1)

    def cost(self, wave: int) -> int:
        """Return the training steps of the wave when all of its slots are filled."""
        return self.size(wave) * self.rung(wave).seeds * self.rung(wave).steps

    def proposing_waves_after(self, wave: int) -> int:
        """Return the number of this climb's later waves that fit the budget and have slots for new designs."""
        end = min(self.progress(wave).waves, wave - wave % self.height + self.height)
        return sum(bool(self.rung(later).proposed or self.position(later)[1]) for later in range(wave + 1, end))

    def progress(self, done: int) -> RunProgress:
        """Return the number of waves that fit the budget, and their training steps after the first `done` waves.

        A wave is charged in full even if some of its slots stay empty, so the schedule does not depend on results.
        """
        height, waves, steps_left = self.height, 0, self.budget.steps
        while self.cost(waves) <= steps_left:
            waves, steps_left = waves + 1, steps_left - self.cost(waves)
            # The user's designs can enlarge the first climb. All later climbs cost the same, so division counts them.
            if waves == height:
                climbs, steps_left = divmod(steps_left, sum(map(self.cost, range(height, 2 * height))))
                waves += climbs * height
        return RunProgress(waves, max(0, self.budget.steps - steps_left - sum(map(self.cost, range(done)))))
