"""FARL's experimental loop (Algorithm 1 of the FARL paper), as a method that the host loop runs.

It plans each wave with the rules in the other modules of this package, and then reads the verdicts on its hypotheses
from the wave's results.
"""

from dataclasses import dataclass

from farl_jax.errors import UserError
from farl_jax.methods.farl.climbing import LadderStrategy, require_first_wave, valid_designs
from farl_jax.methods.farl.controller import reserve_tests
from farl_jax.methods.farl.generation import add_inherited_designs, add_user_designs, generate, repair_learners
from farl_jax.methods.farl.inheritance import Inheritance, read_inheritance
from farl_jax.methods.farl.planner import FarlSetup, Mechanisms, Planner
from farl_jax.methods.farl.recombination import cover
from farl_jax.methods.farl.retention import retained, top_third
from farl_jax.methods.farl.scientific_memory import is_due
from farl_jax.methods.farl.sensing import run_sensing
from farl_jax.methods.farl.verdicts import record_test
from farl_jax.methods.farl.warm_starts import allows_warm_starts, warm_starts
from farl_jax.methods.forecast import Forecast, forecast_ladder
from farl_jax.methods.loop import HostLoop
from farl_jax.methods.method import Capabilities
from farl_jax.methods.plan import RECORDED_EPISODES, Plan
from farl_jax.methods.setup import Setup
from farl_jax.proposers.proposer import CheckedProposer
from farl_jax.runs.entries import Entry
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
        """The inputs that FARL uses. It takes several learners only with `solver_search`."""
        return Capabilities(several_learners=self.solver_search, start=True, memory=True)

    def start(self, setup: Setup) -> "FarlStrategy":
        """Return the strategy for one search.

        Args:
            setup: The inputs of the search.

        Raises:
            UserError: If the first wave does not fit the budget, the earlier run in `setup.memory` cannot be used, or
                `solver_search` is off and the learner is not PPO.
        """
        if not self.solver_search and setup.learners[0].name != "ppo":
            raise UserError("without solver_search, FARL fixes the learner to ppo, so it takes no other `learners`")
        inheritance = read_inheritance(setup.memory, setup.conditions.access) if setup.memory else Inheritance()
        farl_setup = FarlSetup(**vars(setup), mechanisms=self, inheritance=inheritance)
        require_first_wave(farl_setup.ladder)
        return FarlStrategy(farl_setup)


@dataclass(frozen=True)
class FarlStrategy(LadderStrategy):
    """Climbs the budget's ladder. `ask` is lines 4 to 9 of the paper's Algorithm 1, and `tell` lines 11 to 13."""

    setup: FarlSetup

    def planned_waves(self) -> Forecast:
        return forecast_ladder(self.setup)

    def prepare(self, loop: HostLoop) -> None:
        run_sensing(self.setup, loop)

    def ask(self, ledger: Ledger, proposer: CheckedProposer) -> Plan:
        """Fill the next wave's slots.

        They go in this order to the user's programs, the leader, tests of hypotheses, other promoted designs, repairs,
        new designs and coverage.
        """
        planner = Planner(self.setup, ledger, proposer)
        stored_designs, stored_hypotheses = set(planner.bank), set(planner.memory)
        promotions = _promotions(planner)
        add_user_designs(planner)
        if planner.wave == 0:
            add_inherited_designs(planner)
        # The leader gets its slot before any test does, and so does every design that passed a validity rung.
        _promote(planner, promotions if self.setup.ladder.follows_validity(planner.wave) else promotions[:1])
        if planner.rung.tests:
            promoted = min(len(promotions), self.ladder.promoted(planner.wave))
            reserve_tests(planner, max(0, self.ladder.size(planner.wave) - promoted - planner.rung.tests))
        _promote(planner, promotions)
        repair_learners(planner)
        generate(planner)
        cover(planner)

        rung, slots = planner.rung, planner.slots
        parents = planner.parents if allows_warm_starts(self.ladder, planner.wave) else []
        return Plan(
            steps=rung.steps,
            seeds=planner.seeds,
            episodes=rung.episodes,
            candidates=list(slots.candidates.values()),
            recorded=max(1, RECORDED_EPISODES // (self.setup.ladder.size(planner.wave) * rung.seeds)),
            keeps_best=self.setup.budget.best_episodes,
            warm_starts=warm_starts(list(slots.candidates.values()), slots.purposes, parents),
            purposes=slots.purposes,
            banked=[candidate for key, candidate in planner.bank.items() if key not in stored_designs],
            hypotheses=[hypothesis for key, hypothesis in planner.memory.items() if key not in stored_hypotheses],
            rung_settings=self.setup.ladder.rung_settings(planner.wave),
            validity=rung.validity,
        )

    def tell(self, ledger: Ledger, plan: Plan, entries: list[Entry]) -> list[Hypothesis]:
        """Give a verdict on every hypothesis that is due for a test and whose two arms have trained for `plan.steps`.

        It does not matter why, or in which wave, the arms were trained. A validity rung gives no verdicts, and
        neither does an arm that started from another design's weights.
        """
        changed = {hypothesis.id: hypothesis for hypothesis in plan.hypotheses}
        if not self.setup.ladder.rung(len(ledger.waves())).validity:
            trained = {
                e.design.id: e for e in [*ledger.entries(), *entries] if e.steps == plan.steps and not e.inherited
            }
            for hypothesis in [*ledger.hypotheses(), *plan.hypotheses]:
                comparable = hypothesis.conditions == self.setup.conditions and all(
                    arm in trained for arm in hypothesis.arms
                )
                if comparable and is_due(hypothesis, plan.steps, plan.seeds):
                    changed[hypothesis.id] = record_test(hypothesis, *(trained[arm] for arm in hypothesis.arms))
        return list(changed.values())


def _promotions(planner: Planner) -> list[tuple[Entry, str]]:
    """Return the entries that qualify for this wave's longer training, in order of priority, each with its reason."""
    if planner.setup.ladder.follows_validity(planner.wave):
        return [(entry, "valid") for entry in valid_designs(planner.entries, planner.wave - 1)]
    if not planner.setup.mechanisms.diversity:
        return top_third(planner.on_rung_below)
    unsettled = [
        hypothesis for hypothesis in planner.memory.values() if hypothesis.state in ("inconclusive", "weakened")
    ]
    needed = {arm for hypothesis in unsettled for arm in hypothesis.arms} | {
        design.id for design in planner.setup.controls
    }
    outcomes = [
        o for entry in planner.entries for result in entry.results if result.score for o in result.score.outcomes
    ]
    bounded, setup = all(0 <= outcome <= 1 for outcome in outcomes), planner.setup
    return retained(planner.on_rung_below, bounded, needed, setup.random_outcome, setup.budget.rank_with_training)


def _promote(planner: Planner, promotions: list[tuple[Entry, str]]) -> None:
    """Add the designs to the wave in order, until the rung's slots for promotions are full.

    A test's reference arm uses up one of these slots, since it is an earlier design too.
    """
    for entry, reason in promotions:
        taken = sum(purpose != "treatment" for purpose in planner.slots.purposes.values())
        if taken < planner.setup.ladder.promoted(planner.wave):
            planner.slots.add((entry.candidate, reason))
