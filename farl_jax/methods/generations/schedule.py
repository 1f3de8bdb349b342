"""Divides a budget of training steps among a baseline's generations and the final training of its winner."""

from dataclasses import dataclass
from typing import NamedTuple

from farl_jax.errors import UserError
from farl_jax.learners import Learner
from farl_jax.methods.budget import Budget
from farl_jax.methods.generations.scheme import Scheme
from farl_jax.methods.plan import FinalSize


class TrainingSize(NamedTuple):
    """The training that one design gets in one wave: `steps` per lane, on this many `seeds`."""

    steps: int
    seeds: int

    @property
    def cost(self) -> int:
        return self.steps * self.seeds


@dataclass(frozen=True)
class Schedule:
    """The training lengths of a generational search, and the number of generations that its budget allows.

    A generation is charged in full, even if some of its slots stay empty.

    Attributes:
        scheme: The baseline, which gives the sizes of the generations.
        stages: The waves of one generation: the cascade's short run, if there is one, and then the full training.
        final: The winner's training on fresh seeds.
        limit: The limit on training steps, with those of the final training.
    """

    scheme: Scheme
    stages: tuple[TrainingSize, ...]
    final: FinalSize
    limit: int

    def cost(self, generations: int) -> int:
        """Return the training steps of the first `generations` generations."""
        sizes = self.scheme.sizes[:generations]
        return (sum(sizes) + (generations - len(sizes)) * self.scheme.population) * self._design_cost

    def generations(self, confirmed: int = 0) -> int:
        """Return how many generations fit the budget, besides the final training and `confirmed` confirmation waves."""
        slots = (self.limit - (confirmed + 1) * self.final.cost) // self._design_cost
        for done, size in enumerate(self.scheme.sizes):
            if (slots := slots - size) < 0:
                return done
        return len(self.scheme.sizes) + slots // self.scheme.population

    @property
    def _design_cost(self) -> int:
        return sum(stage.cost for stage in self.stages)


def schedule_for(
    scheme: Scheme, budget: Budget, learner: Learner, graded: bool, final: FinalSize | None = None
) -> Schedule:
    """Return the schedule for a scheme, or raise a `UserError` if the budget is too small for it.

    Each design trains for `scheme.steps` if that is set, and otherwise for the most steps at which all candidates fit
    the budget. Training lengths are whole numbers of the learner's iterations.

    `graded` says that outcomes are not just success or failure. There is then no success rate to compare with a
    cascade's threshold, so the short run is left out.

    `final` is the final training for which steps have already been taken out of the budget. Without one, the winner
    trains again for as long as every candidate did, on `baselines.seeds` seeds, and the budget pays for that too.
    """
    iteration_steps, (share, _, seeds) = learner.envs * learner.rollout, scheme.cascade()
    share, seeds = share * (not graded), min(seeds, budget.baselines.seeds)
    limit, own_final_seeds = (budget.steps + final.cost, 0) if final else (budget.steps, budget.baselines.seeds)

    def schedule_with(iterations: int) -> Schedule:
        short = [TrainingSize(iteration_steps * max(1, int(share * iterations)), 1)] * (share > 0 and iterations > 1)
        full = TrainingSize(iteration_steps * iterations, seeds)
        own_final = FinalSize(full.steps, own_final_seeds, budget.baselines.episodes)
        return Schedule(scheme, (*short, full), final or own_final, limit)

    if scheme.steps:
        schedule, min_generations = schedule_with(-(-scheme.steps // iteration_steps)), 1
    else:
        iterations = max(
            1, int(budget.steps / (scheme.candidates * (seeds + share) + own_final_seeds) / iteration_steps)
        )
        min_generations = len(scheme.sizes)
        while iterations > 1 and schedule_with(iterations).generations(0) < min_generations:
            iterations -= 1
        schedule = schedule_with(iterations)
    if schedule.generations(0) < min_generations:
        min_steps = schedule.cost(min_generations) + schedule.final.cost
        raise UserError(
            f"budget.steps={limit:,} is less than the {min_steps:,} that this method needs; "
            f"raise it, or lower method.{'steps' if scheme.steps else 'candidates'}"
        )
    return schedule
