"""The budget ladder's schedule. Wave n stands on rung n modulo its height, so a larger budget climbs it again."""

import itertools
from dataclasses import dataclass

from farl_jax.methods.budget import Budget, Rung
from farl_jax.methods.plan import RunProgress
from farl_jax.methods.rung_settings import RungSettings


@dataclass(frozen=True)
class Ladder:
    """The first wave has room for at least the `given` designs, which are the user's own."""

    budget: Budget
    given: int = 0

    def rung(self, wave: int) -> Rung:
        return self.budget.rungs[wave % len(self.budget.rungs)]

    def rung_settings(self, wave: int) -> RungSettings:
        """Lanes can go on up the rungs that have as many environments."""
        factor, above = self.rung(wave).envs_factor, self.budget.rungs[wave % len(self.budget.rungs) + 1 :]
        alike = itertools.takewhile(lambda rung: rung.envs_factor == factor and not self.budget.restart, above)
        return RungSettings(factor, tuple(rung.steps for rung in alike))

    def follows_validity(self, wave: int) -> bool:
        return wave % len(self.budget.rungs) > 0 and self.rung(wave - 1).validity

    def promoted(self, wave: int) -> int:
        """After a validity rung, there is a place for every design."""
        return max(self.rung(wave).promoted, self.size(wave - 1) if self.follows_validity(wave) else 0)

    def size(self, wave: int) -> int:
        rung = self.rung(wave)
        return max(self.promoted(wave) + rung.proposed + rung.tests, self.given if wave == 0 else 0, 1)

    def cost(self, wave: int) -> int:
        return self.size(wave) * self.rung(wave).seeds * self.rung(wave).steps

    def progress(self, done: int) -> RunProgress:
        """A wave is charged in full even if some of its places stay empty, so the schedule never shifts."""
        height, waves, left = len(self.budget.rungs), 0, self.budget.steps
        while self.cost(waves) <= left:
            waves, left = waves + 1, left - self.cost(waves)
            if waves == height:  # the first climb stands apart, since given designs can enlarge it
                climbs, left = divmod(left, sum(map(self.cost, range(height, 2 * height))))
                waves += climbs * height
        return RunProgress(waves, self.budget.steps - left - sum(map(self.cost, range(done))))
