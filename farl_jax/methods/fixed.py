"""Trains fixed designs without a search: those given to `train`, and the `native` and `sparse` controls."""

from dataclasses import dataclass
from typing import Any, ClassVar

from farl_jax.designs.design import NATIVE_REWARD, RAW_OBSERVATION, Design
from farl_jax.errors import UserError
from farl_jax.methods.method import Capabilities, Strategy
from farl_jax.methods.plan import FinalSize, Plan, PlannedWave, RunProgress
from farl_jax.methods.rung_settings import RungSettings
from farl_jax.methods.setup import Setup
from farl_jax.programs.source import program_id
from farl_jax.proposers.checking import require_program
from farl_jax.proposers.proposer import CheckedProposer
from farl_jax.runs.entries import Candidate, Origin
from farl_jax.runs.ledger import Ledger


@dataclass(frozen=True)
class FixedDesigns(Strategy):
    """Trains one given wave. If the run is resumed with more steps, it trains the wave again at that length."""

    plan: Plan

    def planned_waves(self) -> list[PlannedWave]:
        designs = {candidate.design.id for candidate in self.plan.candidates}
        return [
            PlannedWave(
                self.plan.steps, len(designs), len(self.plan.seeds), envs_factor=self.plan.rung_settings.envs_factor
            )
        ]

    def final_training(self) -> FinalSize | None:
        return None

    def ask(self, ledger: Ledger, proposer: CheckedProposer) -> Plan:
        return self.plan

    def stop_reason(self, ledger: Ledger) -> str | None:
        return "budget" if self.plan.steps in ledger.waves() else None

    def progress(self, ledger: Ledger) -> RunProgress:
        return RunProgress(len(ledger.waves()) + 1, self.planned_waves()[0].cost)

    def resolved_settings(self) -> dict[str, Any]:
        return {"reward": program_id(self.plan.candidates[0].design.reward)}


@dataclass(frozen=True)
class _WithFinalTraining(FixedDesigns):
    """Trains one given wave, and leaves the rest to the host loop's final training."""

    def final_training(self) -> FinalSize | None:
        return self.setup.final


@dataclass(frozen=True)
class Control:
    """The method that trains a single reward on the raw observation, as a control for a comparison.

    It trains once, at the size of a search's final training. Without one, it trains for as long as the budget's last
    rung, so that no search's champion has trained for longer, or for less if the budget's steps do not cover that.
    If the final training chooses among seeds, the control gets that same one, after a short wave.

    Attributes:
        reward: In a method's file, `native`, `sparse` or a path. When `start` is called it is the program's source.
    """

    reward: str
    capabilities: ClassVar[Capabilities] = Capabilities(proposer=False, several_learners=False)

    def start(self, setup: Setup) -> FixedDesigns:
        if self.reward != NATIVE_REWARD:
            require_program(setup.checker, self.reward, "reward", "method.reward")
        design, size = Design(RAW_OBSERVATION, self.reward, setup.learners[0]), setup.final or _last_rung_size(setup)
        if chooses_seeds := len(size.rounds) > 1:
            size = FinalSize(setup.budget.rungs[0].steps, 1, setup.budget.rungs[0].episodes, size.envs_factor)
        plan = Plan(
            steps=size.steps,
            seeds=setup.seeds(size.seeds),
            episodes=size.episodes,
            candidates=[Candidate(design, Origin("given"))],
            purposes={design.id: "control"},
            rung_settings=RungSettings(size.envs_factor),
            checkpoints=size.checkpoints,
        )
        return (_WithFinalTraining if chooses_seeds else FixedDesigns)(setup, plan)


def _last_rung_size(setup: Setup) -> FinalSize:
    """Return the size of a control's training under a budget that has no final training."""
    budget, learner = setup.budget, setup.learners[0]
    iteration_steps, seeds = learner.envs * learner.rollout, budget.baselines.seeds
    if not (steps := min(budget.rungs[-1].steps, budget.steps // seeds // iteration_steps * iteration_steps)):
        raise UserError(
            f"budget.steps={budget.steps:,} is less than the {seeds * iteration_steps:,} that this method needs"
        )
    return FinalSize(steps, seeds, budget.baselines.episodes)
