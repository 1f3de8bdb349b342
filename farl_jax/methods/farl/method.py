"""FARL's experimental loop (Algorithm 1), as the plan for each wave and the reading of its results."""

from dataclasses import dataclass

from farl_jax.errors import UserError
from farl_jax.methods.farl.controller import reserve_tests
from farl_jax.methods.farl.generation import enter_starts, generate, repair_learners
from farl_jax.methods.farl.inheritance import Inheritance, read_inheritance
from farl_jax.methods.farl.learning_curves import learner_fault
from farl_jax.methods.farl.planner import FarlSetup, Mechanisms, Planner
from farl_jax.methods.farl.recombination import cover
from farl_jax.methods.farl.retention import retained, top_third
from farl_jax.methods.farl.scientific_memory import is_due
from farl_jax.methods.farl.sensing import run_sensing
from farl_jax.methods.farl.verdicts import judged
from farl_jax.methods.forecast import Forecast, of_ladder
from farl_jax.methods.loop import HostLoop
from farl_jax.methods.method import Capabilities, Strategy
from farl_jax.methods.plan import RECORDED_EPISODES, Plan, RunProgress
from farl_jax.methods.setup import Setup
from farl_jax.proposers.proposer import CheckedProposer
from farl_jax.runs.entries import Entry, ranked
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger


@dataclass(frozen=True)
class Farl(Mechanisms):
    """The FARL method. Its settings switch off the groups of mechanisms that the paper's ablations remove.

    Attributes:
        solver_search: Whether learners, networks, hyperparameters and exploration are searched too.
        rich_evidence: Whether the proposer sees curves, trajectories, milestones and findings.
        diversity: Whether designs are kept for coverage and potential, and not for their score alone.
        r2e_roles: Whether R2E's explorers, guardians and evolvers write the new designs.
    """

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(several_learners=self.solver_search, start=True, memory=True)

    def start(self, setup: Setup) -> "FarlStrategy":
        """Return the strategy for one search."""
        if not self.solver_search and setup.learners[0].name != "ppo":
            raise UserError("without solver_search, FARL fixes the learner to ppo, so it takes no other `learners`")
        inheritance = read_inheritance(setup.memory, setup.conditions.access) if setup.memory else Inheritance()
        farl = FarlSetup(**vars(setup), mechanisms=self, inheritance=inheritance)
        if (first_wave := farl.ladder.cost(0)) > setup.budget.steps:
            raise UserError(
                f"budget.steps={setup.budget.steps:,} is less than the first wave's {first_wave:,}; "
                "raise it, or choose a smaller budget such as budget=smoke"
            )
        return FarlStrategy(farl)


@dataclass(frozen=True)
class FarlStrategy(Strategy):
    """Climbs the budget's ladder. `ask` is lines 4 to 9 of the paper's Algorithm 1, and `tell` lines 11 to 13."""

    setup: FarlSetup

    def planned_waves(self) -> Forecast:
        return of_ladder(self.setup)

    def prepare(self, loop: HostLoop) -> None:
        run_sensing(self.setup, loop)

    def stop_reason(self, ledger: Ledger) -> str | None:
        target, ladder = self.setup.budget.target, self.setup.ladder
        if target is not None:
            best = ranked([entry for entry in ledger.entries() if not ladder.rung(entry.wave).validity])
            if best and best[0].score >= target:
                return "target"
        return "budget" if len(ledger.waves()) >= self.progress(ledger).waves else None

    def progress(self, ledger: Ledger) -> RunProgress:
        return self.setup.ladder.progress(len(ledger.waves()))

    def ask(self, ledger: Ledger, proposer: CheckedProposer) -> Plan:
        """Places go to controls first, then to retained designs, repairs, new designs and coverage."""
        planner = Planner(self.setup, ledger, proposer)
        stored_designs, stored_hypotheses = set(planner.bank), set(planner.memory)
        promotions = _promotions(planner)
        if planner.wave == 0:
            enter_starts(planner)
        # The leader has its place before any test, and so has every design that passed a validity rung.
        _promote(planner, promotions if self.setup.ladder.follows_validity(planner.wave) else promotions[:1])
        if planner.rung.tests:
            reserve_tests(planner)
        _promote(planner, promotions)
        repair_learners(planner)
        generate(planner)
        cover(planner)

        rung, slots = planner.rung, planner.slots
        return Plan(
            steps=rung.steps,
            seeds=planner.seeds,
            episodes=rung.episodes,
            candidates=list(slots.candidates.values()),
            recorded=max(1, RECORDED_EPISODES // (self.setup.ladder.size(planner.wave) * rung.seeds)),
            purposes=slots.purposes,
            banked=[candidate for name, candidate in planner.bank.items() if name not in stored_designs],
            hypotheses=[found for name, found in planner.memory.items() if name not in stored_hypotheses],
            rung_settings=self.setup.ladder.rung_settings(planner.wave),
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


def _promotions(planner: Planner) -> list[tuple[Entry, str]]:
    """The designs with a claim to go deeper, and the reason for each."""
    if planner.setup.ladder.follows_validity(planner.wave):
        last = [entry for entry in planner.entries if entry.wave == planner.wave - 1]
        return [(entry, "valid") for entry in last if entry.status == "ok" and not learner_fault(entry)]
    if not planner.setup.mechanisms.diversity:
        return top_third(planner.climbing)
    unsettled = [found for found in planner.memory.values() if found.state in ("inconclusive", "weakened")]
    needed = {arm for found in unsettled for arm in found.arms} | {design.id for design in planner.setup.controls}
    outcomes = [
        o for entry in planner.entries for result in entry.results if result.score for o in result.score.outcomes
    ]
    return retained(planner.climbing, all(0 <= outcome <= 1 for outcome in outcomes), needed)


def _promote(planner: Planner, promotions: list[tuple[Entry, str]]) -> None:
    """References count among the promoted, since they are earlier designs too."""
    for entry, reason in promotions:
        taken = sum(purpose != "treatment" for purpose in planner.slots.purposes.values())
        if taken < planner.setup.ladder.promoted(planner.wave):
            planner.slots.add((entry.candidate, reason))
