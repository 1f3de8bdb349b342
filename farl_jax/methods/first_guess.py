"""The control that does not search: it takes the proposer's first design, and trains it as a champion is trained."""

from dataclasses import dataclass
from typing import ClassVar

from farl_jax.errors import UserError
from farl_jax.methods.method import Capabilities, Strategy
from farl_jax.methods.plan import Plan, PlannedWave
from farl_jax.methods.setup import Setup
from farl_jax.proposers.proposer import CheckedProposer
from farl_jax.proposers.request import Evidence, Request
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.ledger import Ledger


@dataclass(frozen=True)
class FirstGuess:
    """The method that asks for one design, written from the probe alone, and gives it the final training."""

    capabilities: ClassVar[Capabilities] = Capabilities()

    def start(self, setup: Setup) -> Strategy:
        """Return the strategy for one run, or raise a `UserError` if the budget has no final training."""
        if not setup.final:
            raise UserError("method=first_guess needs a budget with a final training, such as budget=cpu")
        return _OneDesign(setup)


class _OneDesign(Strategy):
    """Trains one design for the first rung's steps. The host loop's final training does the rest."""

    def planned_waves(self) -> list[PlannedWave]:
        return [PlannedWave(self.setup.budget.rungs[0].steps, designs=1, seeds=1, fewest_calls=1, most_calls=1)]

    def ask(self, ledger: Ledger, proposer: CheckedProposer) -> Plan:
        setup, rung = self.setup, self.setup.budget.rungs[0]
        assert setup.final
        evidence = Evidence(setup.description, Episodes.from_rollouts(setup.probe))
        request = Request("fresh", 1, evidence, setup.learners[:1], setup.final.steps, (setup.seed, 0, 0))
        candidates = proposer.propose([request])[0][:1]
        purposes = {candidate.design.id: "new" for candidate in candidates}
        return Plan(rung.steps, setup.seeds(1), rung.episodes, candidates, purposes=purposes)
