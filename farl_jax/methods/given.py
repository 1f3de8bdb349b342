"""No search: the given designs, as one wave."""

from dataclasses import dataclass

from farl_jax.methods.plan import Outlook, Plan
from farl_jax.runs.entries import Entry, ranked
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger


@dataclass(frozen=True)
class Given:
    plan: Plan

    def stopped(self, ledger: Ledger) -> str | None:
        return "budget" if self.plan.steps in ledger.waves() else None

    def ask(self, ledger: Ledger) -> Plan:
        return self.plan

    def tell(self, ledger: Ledger, plan: Plan, entries: list[Entry]) -> list[Hypothesis]:
        return []

    def outlook(self, ledger: Ledger) -> Outlook:
        designs = {candidate.design.id for candidate in self.plan.candidates}
        return Outlook(len(ledger.waves()) + 1, len(designs) * len(self.plan.seeds) * self.plan.steps)

    def champion(self, ledger: Ledger) -> Entry | None:
        return next(iter(ranked(ledger.entries())), None)
