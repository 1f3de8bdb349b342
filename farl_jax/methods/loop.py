"""The host loop: ask, propose, check, train, evaluate, record. It ends with the held-out evaluation."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Protocol

from farl_jax.errors import RunError
from farl_jax.methods.plan import Method, Outlook, Plan
from farl_jax.population.design import NATIVE_REWARD, Lane, Score
from farl_jax.population.evaluation import Trial, score_policies
from farl_jax.population.layout import populations
from farl_jax.population.training import train_population
from farl_jax.programs.checker import Checker
from farl_jax.programs.program import Program
from farl_jax.proposers.checking import fulfil
from farl_jax.proposers.request import LimitReached, Proposer
from farl_jax.runs.cost import Clock
from farl_jax.runs.entries import Candidate, Entry, Episodes, LaneEntry, Refusal
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.policies import policies_of, save_policies
from farl_jax.tasks.rollouts import Stream
from farl_jax.tasks.task import LoadedTask


class Watcher(Protocol):
    """Hears what the loop is doing."""

    def wave_begins(self, wave: int, outlook: Outlook) -> None: ...

    def activity(self, text: str) -> None: ...

    def trained(self, steps: int, seconds: float) -> None: ...

    def wave_ends(self, entries: list[Entry], refusals: list[Refusal]) -> None: ...


@dataclass(frozen=True)
class HostLoop:
    task: LoadedTask
    ledger: Ledger
    checker: Checker
    clock: Clock
    watcher: Watcher
    seed: int

    def run(self, method: Method, proposer: Proposer | None = None, minutes: float | None = None) -> str:
        """Train the method's waves. Returns the reason for stopping."""
        while plan := method.ask(self.ledger):
            wave = len(self.ledger.waves())
            if wave and minutes is not None and self.clock.read()["wall_s"] >= 60 * minutes:
                return "time"
            self.watcher.wave_begins(wave, method.outlook(self.ledger))
            try:
                candidates, refusals = self._propose(plan, proposer)
            except LimitReached as limit:
                return str(limit)
            entries, episodes = self._train(wave, plan, [*plan.candidates, *candidates])
            self.ledger.add_wave(plan.steps, entries, refusals, episodes)
            self.ledger.set_fact("clock", self.clock.read())
            self.watcher.wave_ends(self.ledger.entries(), refusals)
        return "budget"

    def held_out(self, task: LoadedTask, champion: Entry, episodes: int) -> list[Score]:
        """Each seed's score on episodes that nothing was selected by. It runs once a champion and engine."""
        stored: dict[str, Any] = self.ledger.fact("held_out", {})
        key = f"{champion.wave}/{champion.design.id}/{task.physics}"
        if key not in stored:
            self.watcher.activity(f"scoring the champion on held-out episodes ({task.physics} physics)")
            lanes = [Lane(champion.design, lane.seed) for lane in champion.lanes]
            policy = policies_of(self.ledger.folder, champion.lanes)
            scores = score_policies(task, lanes, policy, self._traced, Trial(self.seed, Stream.HELD_OUT, episodes))
            if None in scores:
                raise RunError(f"the champion {champion.design.id} turned non-finite on a held-out episode")
            stored[key] = [dataclasses.asdict(score) for score in scores if score]
            self.ledger.set_fact("held_out", stored)
        return [Score(**score) for score in stored[key]]

    def _propose(self, plan: Plan, proposer: Proposer | None) -> tuple[list[Candidate], list[Refusal]]:
        """New designs that pass the check, less those that the run already has."""
        known = {entry.design.id for entry in self.ledger.entries()} | {c.design.id for c in plan.candidates}
        new: dict[str, Candidate] = {}
        refusals = []
        for number, request in enumerate(plan.requests, 1):
            assert proposer is not None
            self.watcher.activity(f"proposing and checking: request {number} of {len(plan.requests)}")
            candidates, refused = fulfil(request, proposer, self.checker)
            new |= {c.design.id: c for c in candidates if c.design.id not in known}
            refusals += refused
        return list(new.values()), refusals

    def _train(self, wave: int, plan: Plan, candidates: list[Candidate]) -> tuple[list[Entry], Episodes | None]:
        designs = {candidate.design.id: candidate.design for candidate in candidates}
        lanes = [Lane(design, seed) for design in designs.values() for seed in plan.seeds]
        trial = Trial(self.seed, Stream.SELECTION, plan.episodes, plan.recorded)
        done: dict[tuple[str, int], LaneEntry] = {}
        episodes = []
        for number, members in enumerate(populations(self.task, lanes, plan.steps)):
            population, name = [lanes[i] for i in members], f"policies/wave{wave}-{number}"
            learner = population[0].design.learner.name.upper()
            self.watcher.activity(f"training {len(members)} {learner} lanes for {plan.steps:,} steps each")
            trained = train_population(self.task, population, plan.steps, self._traced, trial, self.watcher.trained)
            save_policies(self.ledger.folder / name, trained.policy)
            episodes.append(Episodes.public(trained.rollouts))
            for row, (lane, result) in enumerate(zip(population, trained.results, strict=True)):
                done[lane.design.id, lane.seed] = LaneEntry(lane.seed, result, name, row)
        entries = [
            Entry(wave, design, origin, plan.steps, [done[design.id, seed] for seed in plan.seeds])
            for design, origin in candidates
        ]
        return entries, Episodes.joined(episodes) if episodes and plan.recorded else None

    def _traced(self, source: str) -> Program:
        # Only a user can put this source in a withheld run: as a proposal it has failed the check by now.
        return self.checker.check(source, "control" if source == NATIVE_REWARD else "program")
