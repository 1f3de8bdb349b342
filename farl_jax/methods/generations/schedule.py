"""How a budget of steps is divided among a scheme's generations and its confirmation."""

from dataclasses import dataclass
from typing import NamedTuple

from farl_jax.errors import UserError
from farl_jax.learners import Learner
from farl_jax.methods.budget import Budget
from farl_jax.methods.generations.scheme import Scheme


class Stage(NamedTuple):
    steps: int
    seeds: int

    @property
    def cost(self) -> int:
        return self.steps * self.seeds


@dataclass(frozen=True)
class Schedule:
    """A generation has a wave for each of the `stages`, and is charged in full even if places stay empty."""

    scheme: Scheme
    stages: tuple[Stage, ...]
    confirmation: Stage
    limit: int

    def cost(self, generations: int) -> int:
        """Of the first so many."""
        sizes = self.scheme.sizes[:generations]
        return (sum(sizes) + (generations - len(sizes)) * self.scheme.population) * self._design_cost

    def generations(self, confirmed: int) -> int:
        """How many the budget holds, beside the confirmations so far and one more."""
        places = (self.limit - (confirmed + 1) * self.confirmation.cost) // self._design_cost
        for done, size in enumerate(self.scheme.sizes):
            if (places := places - size) < 0:
                return done
        return len(self.scheme.sizes) + places // self.scheme.population

    @property
    def _design_cost(self) -> int:
        return sum(stage.cost for stage in self.stages)


def schedule_for(scheme: Scheme, budget: Budget, learner: Learner, graded: bool) -> Schedule:
    """At the scheme's depth, or else the greatest at which its candidates fit. Depths are whole iterations.

    A `graded` outcome has no rate of success for a cascade's threshold, so the short run is left out.
    """
    unit, (share, _, seeds) = learner.envs * learner.rollout, scheme.cascade()
    share, seeds, final = share * (not graded), min(seeds, budget.baselines.seeds), budget.baselines.seeds

    def at(iterations: int) -> Schedule:
        short = [Stage(unit * max(1, int(share * iterations)), 1)] * (share > 0 and iterations > 1)
        full = Stage(unit * iterations, seeds)
        return Schedule(scheme, (*short, full), full._replace(seeds=final), budget.steps)

    if scheme.steps:
        schedule, needed = at(-(-scheme.steps // unit)), 1
    else:
        iterations = max(1, int(budget.steps / (scheme.candidates * (seeds + share) + final) / unit))
        needed = len(scheme.sizes)
        while iterations > 1 and at(iterations).generations(0) < needed:
            iterations -= 1
        schedule = at(iterations)
    if schedule.generations(0) < needed:
        least = schedule.cost(needed) + schedule.confirmation.cost
        raise UserError(
            f"budget.steps={budget.steps:,} is less than the {least:,} that this method needs; "
            f"raise it, or lower method.{'steps' if scheme.steps else 'candidates'}"
        )
    return schedule
