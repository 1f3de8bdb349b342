"""What any search is set up with."""

from dataclasses import dataclass

from farl_jax.learners import Learner
from farl_jax.methods.plan import Budget
from farl_jax.population.design import Design
from farl_jax.programs.checker import Checker
from farl_jax.proposers.request import Brief
from farl_jax.tasks.rollouts import Rollouts

EVIDENCE_WAVES = 3  # whose episodes a proposer sees


@dataclass(frozen=True, eq=False)
class Setup:
    """`controls` are the user's designs, and `observations` their programs that have no reward."""

    brief: Brief
    probe: Rollouts
    budget: Budget
    learners: tuple[Learner, ...]
    seed: int
    checker: Checker
    controls: tuple[Design, ...] = ()
    observations: tuple[str, ...] = ()
