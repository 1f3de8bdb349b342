"""The strategy that runs every generational baseline, given the baseline's `Scheme`.

A generation is one wave, or two if the scheme has a cascade (a short run that screens designs for the full one).
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.methods.forecast import Forecast, forecast_schedule
from farl_jax.methods.generations.schedule import Schedule
from farl_jax.methods.generations.scheme import History, group_assignments
from farl_jax.methods.method import Strategy
from farl_jax.methods.plan import RECORDED_EPISODES, FinalSize, Plan, RunProgress, lane_seeds
from farl_jax.methods.setup import EVIDENCE_WAVES
from farl_jax.proposers.proposer import CheckedProposer
from farl_jax.proposers.request import Evidence, Request
from farl_jax.runs.entries import CONFIRMATION, Candidate, Entry, Origin, ranked
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.ledger import Ledger


class SearchState(NamedTuple):
    """How far a generational search has come, as read from its ledger.

    Attributes:
        waves: The entries of each finished wave that is not a confirmation.
        confirmations: The entry of each wave in which a stored run holds a final training; see `CONFIRMATION`.
    """

    waves: list[list[Entry]]
    confirmations: list[Entry]

    @classmethod
    def of(cls, ledger: Ledger) -> "SearchState":
        waves: list[list[Entry]] = [[] for _ in ledger.waves()]
        for entry in ledger.entries():
            waves[entry.wave].append(entry)
        confirmations = [wave[0] for wave in waves if wave and wave[0].purpose == CONFIRMATION]
        return cls([wave for wave in waves if not (wave and wave[0].purpose == CONFIRMATION)], confirmations)

    @property
    def winner(self) -> Entry | None:
        """The best entry of all generations, or None if no design has trained without a fault."""
        return next(iter(ranked([entry for wave in self.waves for entry in wave])), None)

    @property
    def confirmed(self) -> Entry | None:
        """The confirmation of the current winner, or None if it has none yet."""
        winner = self.winner
        return next((entry for entry in self.confirmations if winner and entry.design.id == winner.design.id), None)


@dataclass(frozen=True)
class GenerationalStrategy(Strategy):
    """Trains a scheme's generations one after another."""

    schedule: Schedule

    def planned_waves(self) -> Forecast:
        return forecast_schedule(self.schedule, self.setup.given)

    def resolved_settings(self) -> dict[str, Any]:
        return {"steps": self.schedule.stages[-1].steps}

    def final_training(self) -> FinalSize:
        return self.schedule.final

    def stop_reason(self, ledger: Ledger) -> str | None:
        position = SearchState.of(ledger)
        if self._waves_left(position):
            return None
        return "target" if self._on_target(position) else "budget"

    def progress(self, ledger: Ledger) -> RunProgress:
        position, schedule = SearchState.of(ledger), self.schedule
        waves_left, generations_done = self._waves_left(position), len(position.waves) // len(schedule.stages)
        steps = schedule.cost(generations_done - -waves_left // len(schedule.stages)) - schedule.cost(generations_done)
        return RunProgress(len(ledger.waves()) + waves_left, steps)

    def ask(self, ledger: Ledger, proposer: CheckedProposer) -> Plan:
        position, schedule, episodes = SearchState.of(ledger), self.schedule, self.setup.budget.baselines.episodes
        steps, count = schedule.stages[stage := len(position.waves) % len(schedule.stages)]
        plan = Plan(steps, lane_seeds(self.setup.seed, count), episodes, [])
        if stage == 0:
            plan = self._generation(ledger, proposer, position, plan)
        else:
            threshold = schedule.scheme.cascade().threshold
            passed = [entry for entry in ranked(position.waves[-1]) if entry.score >= threshold]
            purposes = {entry.design.id: entry.purpose for entry in passed}
            plan = dataclasses.replace(plan, candidates=[entry.candidate for entry in passed], purposes=purposes)
        recorded = max(1, RECORDED_EPISODES // max(1, len(plan.candidates) * count))
        return dataclasses.replace(plan, recorded=0 if schedule.scheme.blind else recorded)

    def champion(self, ledger: Ledger) -> Entry | None:
        """Return the winner, or its confirmation if the run holds one without a fault."""
        position = SearchState.of(ledger)
        return position.confirmed if position.confirmed and position.confirmed.status == "ok" else position.winner

    def _on_target(self, position: SearchState) -> bool:
        target, winner = self.setup.budget.target, position.winner
        return target is not None and winner is not None and winner.reaches(target)

    def _waves_left(self, position: SearchState) -> int:
        """Return the number of waves that are still to come. At the target, only the current generation finishes."""
        stages = len(self.schedule.stages)
        if self._on_target(position):
            return -len(position.waves) % stages
        return max(0, stages * self.schedule.generations(len(position.confirmations)) - len(position.waves))

    def _generation(self, ledger: Ledger, proposer: CheckedProposer, position: SearchState, plan: Plan) -> Plan:
        """Return the plan with a new generation's designs. The user's programs come first, until they have trained."""
        setup, scheme, past = self.setup, self.schedule.scheme, self._history(position)
        wave, number = len(ledger.waves()), len(past.generations)
        assignments = scheme.assignments(past, scheme.size(number), np.random.default_rng([setup.seed, number]))
        trained = {entry.design.id for entry in ledger.entries()}
        starts = [Candidate(design, Origin("start")) for design in setup.controls if design.id not in trained]
        slots = [(candidate, assignment.purpose) for candidate, assignment in zip(starts, assignments, strict=False)]
        evidence = Evidence(setup.description, Episodes.from_rollouts(setup.probe), ledger.episodes(EVIDENCE_WAVES))
        groups = group_assignments(assignments[len(starts) :])
        requests = [
            Request(
                *(assignment.operator, count, evidence, setup.learners, self.schedule.stages[-1].steps),
                seed=(setup.seed, wave, i),
                parents=assignment.parents,
                observation=None if scheme.writes_observations else RAW_OBSERVATION,
                fixed_learner=True,
                plain=True,
                rated=scheme.rated,
                others=assignment.others,
                failures=tuple(ledger.refusals()[-2:]) if scheme.writes_observations else (),
            )
            for i, (assignment, count) in enumerate(groups)
        ]
        for design, _ in starts:
            proposer.remember_design(design)
        for (assignment, _), candidates in zip(groups, proposer.propose(requests), strict=True):
            slots += [(candidate, assignment.purpose) for candidate in candidates]
        purposes = {candidate.design.id: purpose for candidate, purpose in slots}
        candidates = [candidate for candidate, _ in slots]
        return dataclasses.replace(plan, candidates=candidates, purposes=purposes)

    def _history(self, position: SearchState) -> History:
        """Group the finished waves into generations, keeping each design's last entry if it has no fault."""
        stages, setup = len(self.schedule.stages), self.setup
        generations = [
            {e.design.id: e for wave in position.waves[first : first + stages] for e in wave}.values()
            for first in range(0, len(position.waves), stages)
        ]

        def width(source: str) -> int:
            return (
                setup.description.interface.visible if source == RAW_OBSERVATION else setup.checker.check(source).width
            )

        return History([[e for e in generation if e.status == "ok"] for generation in generations], setup.seed, width)
