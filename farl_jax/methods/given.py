"""No search: the given designs, as one wave."""

from dataclasses import dataclass

from farl_jax.methods.plan import Outlook, Plan
from farl_jax.runs.ledger import Ledger


@dataclass(frozen=True)
class Given:
    plan: Plan

    def ask(self, ledger: Ledger) -> Plan | None:
        return None if self.plan.steps in ledger.waves() else self.plan

    def outlook(self, ledger: Ledger) -> Outlook:
        designs = {candidate.design.id for candidate in self.plan.candidates}
        return Outlook(len(ledger.waves()) + 1, len(designs) * len(self.plan.seeds) * self.plan.steps)
