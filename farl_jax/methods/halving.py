"""Successive halving of proposals that see no results: the control that a search with feedback must beat.

It has FARL's ladder, seeds, learners and ranking, so the two differ only in how they fill a wave's slots.
"""

from dataclasses import dataclass
from typing import ClassVar

from farl_jax.learners import Learner
from farl_jax.methods.farl.climbing import LadderStrategy, best_designs, require_first_wave, valid_designs
from farl_jax.methods.farl.slots import WaveSlots
from farl_jax.methods.forecast import Forecast, fewest_requests, forecast_climbs, shared_calls
from farl_jax.methods.method import Capabilities
from farl_jax.methods.plan import Plan, PlannedWave
from farl_jax.methods.setup import Setup
from farl_jax.population.layout import static_signature
from farl_jax.proposers.proposer import MAX_DESIGNS_PER_REQUEST, CheckedProposer
from farl_jax.proposers.request import Evidence, Request
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.ledger import Ledger

# A proposal can be refused, or have a network for which the wave has no room. The proposer is therefore asked up to
# this many times for the slots that are still empty, where FARL would fill them by coverage.
_ROUNDS = 3


@dataclass(frozen=True)
class Halving:
    """The method that trains fresh proposals, written from the probe alone, and promotes the best up the ladder."""

    capabilities: ClassVar[Capabilities] = Capabilities()

    def start(self, setup: Setup) -> "HalvingStrategy":
        """Return the strategy for one search, or raise a `UserError` if its first wave does not fit the budget."""
        strategy = HalvingStrategy(setup)
        require_first_wave(strategy.ladder)
        return strategy


@dataclass(frozen=True)
class HalvingStrategy(LadderStrategy):
    """Fills a wave with the best designs of the rung below, and any slots that are left with fresh proposals."""

    def planned_waves(self) -> Forecast:
        return forecast_climbs(self.ladder, self._planned_wave)

    def most_promotions(self, index: int) -> int:
        rung = self.setup.budget.rungs[index]
        return rung.promoted + rung.proposed + rung.tests

    def ask(self, ledger: Ledger, proposer: CheckedProposer) -> Plan:
        ladder, wave, entries = self.ladder, len(ledger.waves()), ledger.entries()
        rung = ladder.rung(wave)
        already_trained = {entry.design.id for entry in entries if entry.steps == rung.steps}
        slots = WaveSlots(ladder.size(wave), self.setup.budget.populations, already_trained)
        if ladder.follows_validity(wave):
            promotions = [(entry.candidate, "valid") for entry in valid_designs(entries, wave - 1)]
        else:
            below = [entry for entry in best_designs(entries, ladder) if entry.steps == ladder.steps_below(wave)]
            promotions = [(entry.candidate, "competitive") for entry in below]
        for promotion in promotions:
            slots.add(promotion)
        self._propose(wave, slots, proposer)
        return Plan(
            steps=rung.steps,
            seeds=self.setup.seeds(rung.seeds),
            episodes=rung.episodes,
            candidates=list(slots.candidates.values()),
            purposes=slots.purposes,
            rung_settings=ladder.rung_settings(wave),
            validity=rung.validity,
        )

    def _propose(self, wave: int, slots: WaveSlots, proposer: CheckedProposer) -> None:
        """Fill the free slots with fresh proposals, and give up after a round in which none passes the checks."""
        setup, steps, asked = self.setup, self.ladder.ranking_steps(wave), 0
        evidence, learners = Evidence(setup.description, Episodes.from_rollouts(setup.probe)), self._learners()
        for _ in range(_ROUNDS):
            starts = range(0, slots.free, MAX_DESIGNS_PER_REQUEST)
            counts = [min(MAX_DESIGNS_PER_REQUEST, slots.free - start) for start in starts]
            requests = [
                Request("fresh", count, evidence, learners, steps, (setup.seed, wave, number))
                for number, count in enumerate(counts, asked)
            ]
            candidates = [candidate for answers in proposer.propose(requests) for candidate in answers]
            if not candidates:
                return
            asked += len(requests)
            for candidate in candidates:
                slots.add((candidate, "new"))

    def _learners(self) -> tuple[Learner, ...]:
        """Return the learners that FARL offers the proposer in its first wave: as many as a wave may have shapes."""
        offered: list[Learner] = []
        for learner in self.setup.learners:
            if len(set(map(static_signature, offered))) < self.setup.budget.populations:
                offered.append(learner)
        return tuple(offered)

    def _planned_wave(self, wave: int) -> PlannedWave:
        """Return a wave's size. The proposer gets the fewest requests if every design below can be promoted."""
        ladder = self.ladder
        rung, size = ladder.rung(wave), ladder.size(wave)
        waiting = sum(map(ladder.size, ladder.waves_below(wave))) - ladder.position(wave)[1] * size
        calls = shared_calls(max(0, size - max(0, waiting))), _ROUNDS * (fewest_requests(size) + shared_calls(size))
        return PlannedWave(rung.steps, size, rung.seeds, *calls, rung.envs_factor)
