"""FARL's experimental loop (Algorithm 1), as the plan for each wave and the reading of its results."""

from collections.abc import Callable
from dataclasses import dataclass

from farl_jax.methods.farl.controller import reserve_tests
from farl_jax.methods.farl.dynamics import learner_fault
from farl_jax.methods.farl.generation import enter_starts, generate, repair_learners
from farl_jax.methods.farl.memory import is_due
from farl_jax.methods.farl.recombination import cover
from farl_jax.methods.farl.retention import retained, top_third
from farl_jax.methods.farl.turn import FarlSetup, Turn
from farl_jax.methods.farl.verdicts import judged
from farl_jax.methods.plan import RECORDED_EPISODES, Outlook, Plan
from farl_jax.proposers.workshop import Proposer
from farl_jax.runs.entries import Entry, ranked
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger


@dataclass(frozen=True)
class Farl:
    setup: FarlSetup
    proposer: Proposer
    activity: Callable[[str], None]

    def stopped(self, ledger: Ledger) -> str | None:
        target, ladder = self.setup.budget.target, self.setup.ladder
        if target is not None:
            best = ranked([entry for entry in ledger.entries() if not ladder.rung(entry.wave).validity])
            if best and best[0].score >= target:
                return "target"
        return "budget" if len(ledger.waves()) >= self.outlook(ledger).waves else None

    def outlook(self, ledger: Ledger) -> Outlook:
        return self.setup.ladder.outlook(len(ledger.waves()))

    def champion(self, ledger: Ledger) -> Entry | None:
        return next(iter(ranked(ledger.entries())), None)

    def ask(self, ledger: Ledger) -> Plan:
        """Places go to controls first, then to retained designs, repairs, new designs and coverage."""
        turn = Turn(self.setup, ledger, self.proposer, self.activity)
        stored_designs, stored_hypotheses = set(turn.bank), set(turn.memory)
        promotions = _promotions(turn)
        if turn.wave == 0:
            enter_starts(turn)
        # The leader has its place before any test, and so has every design that passed a validity rung.
        _promote(turn, promotions if self.setup.ladder.follows_validity(turn.wave) else promotions[:1])
        if turn.rung.tests:
            reserve_tests(turn)
        _promote(turn, promotions)
        repair_learners(turn)
        generate(turn)
        cover(turn)

        rung, slate = turn.rung, turn.slate
        return Plan(
            steps=rung.steps,
            seeds=turn.seeds,
            episodes=rung.episodes,
            candidates=list(slate.candidates.values()),
            recorded=max(1, RECORDED_EPISODES // (self.setup.ladder.size(turn.wave) * rung.seeds)),
            purposes=slate.purposes,
            banked=[candidate for name, candidate in turn.bank.items() if name not in stored_designs],
            hypotheses=[found for name, found in turn.memory.items() if name not in stored_hypotheses],
            refusals=turn.workshop.refusals,
            course=self.setup.ladder.course(turn.wave),
        )

    def tell(self, ledger: Ledger, plan: Plan, entries: list[Entry]) -> list[Hypothesis]:
        """Judge every hypothesis whose arms now both stand at this depth, whatever brought them there."""
        changed = {found.id: found for found in plan.hypotheses}
        if not self.setup.ladder.rung(len(ledger.waves())).validity:
            arms = {entry.design.id: entry for entry in [*ledger.entries(), *entries] if entry.steps == plan.steps}
            for found in [*ledger.hypotheses(), *plan.hypotheses]:
                ran = found.conditions == self.setup.conditions and all(arm in arms for arm in found.arms)
                if ran and is_due(found, plan.steps, plan.seeds):
                    changed[found.id] = judged(found, *(arms[arm] for arm in found.arms))
        return list(changed.values())


def _promotions(turn: Turn) -> list[tuple[Entry, str]]:
    """The designs with a claim to go deeper, and the reason for each."""
    if turn.setup.ladder.follows_validity(turn.wave):
        last = [entry for entry in turn.entries if entry.wave == turn.wave - 1]
        return [(entry, "valid") for entry in last if entry.status == "ok" and not learner_fault(entry)]
    if not turn.setup.mechanisms.diversity:
        return top_third(turn.climbing)
    unsettled = [found for found in turn.memory.values() if found.state in ("inconclusive", "weakened")]
    needed = {arm for found in unsettled for arm in found.arms} | {design.id for design in turn.setup.controls}
    outcomes = [o for entry in turn.entries for result in entry.results if result.score for o in result.score.outcomes]
    return retained(turn.climbing, all(0 <= outcome <= 1 for outcome in outcomes), needed)


def _promote(turn: Turn, promotions: list[tuple[Entry, str]]) -> None:
    """References count among the promoted, since they are earlier designs too."""
    for entry, reason in promotions:
        taken = sum(purpose != "treatment" for purpose in turn.slate.purposes.values())
        if taken < turn.setup.ladder.promoted(turn.wave):
            turn.slate.add((entry.candidate, reason))
