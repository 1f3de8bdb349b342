"""Maps FARL's waves onto the budget's rungs, and works out each wave's size and cost.

Wave n uses rung n modulo the number of rungs, so a larger budget climbs the ladder again from the bottom.
"""

import itertools
from dataclasses import dataclass

from farl_jax.methods.budget import Budget, Rung
from farl_jax.methods.plan import RunProgress
from farl_jax.methods.rung_settings import RungSettings


@dataclass(frozen=True)
class Ladder:
    """The schedule of a FARL search. Its methods take a wave's number, counted from 0.

    Attributes:
        budget: The rungs and the limit on training steps.
        given: The number of the user's own programs. The first wave has at least this many slots.
    """

    budget: Budget
    given: int = 0

    def rung(self, wave: int) -> Rung:
        return self.budget.rungs[wave % len(self.budget.rungs)]

    def rung_settings(self, wave: int) -> RungSettings:
        """Return the settings for the wave's lanes.

        They can resume on the following rungs up to the first with another `envs_factor`, unless the budget sets
        `restart`.
        """
        factor, above = self.rung(wave).envs_factor, self.budget.rungs[wave % len(self.budget.rungs) + 1 :]
        resumable = itertools.takewhile(lambda rung: rung.envs_factor == factor and not self.budget.restart, above)
        return RungSettings(factor, tuple(rung.steps for rung in resumable))

    def follows_validity(self, wave: int) -> bool:
        """Tell whether the previous wave was on a validity rung, which only checks that designs run."""
        return wave % len(self.budget.rungs) > 0 and self.rung(wave - 1).validity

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

    def progress(self, done: int) -> RunProgress:
        """Return the number of waves that fit the budget, and their training steps after the first `done` waves.

        A wave is charged in full even if some of its slots stay empty, so the schedule does not depend on results.
        """
        height, waves, steps_left = len(self.budget.rungs), 0, self.budget.steps
        while self.cost(waves) <= steps_left:
            waves, steps_left = waves + 1, steps_left - self.cost(waves)
            # The user's designs can enlarge the first climb. All later climbs cost the same, so division counts them.
            if waves == height:
                climbs, steps_left = divmod(steps_left, sum(map(self.cost, range(height, 2 * height))))
                waves += climbs * height
        return RunProgress(waves, self.budget.steps - steps_left - sum(map(self.cost, range(done))))
