"""The state that FARL's rules share while they plan one wave, and the settings of a FARL search.

`FarlStrategy.ask` builds a `Planner` from the ledger for each wave, and passes it to the functions that fill the slots.
"""

import dataclasses
from dataclasses import dataclass, field

from farl_jax.methods.farl.climbing import best_designs
from farl_jax.methods.farl.inheritance import Inheritance
from farl_jax.methods.farl.ladder import Ladder
from farl_jax.methods.farl.reports import final_scores_only
from farl_jax.methods.farl.scientific_memory import retrieve
from farl_jax.methods.farl.slots import WaveSlots
from farl_jax.methods.plan import lane_seeds
from farl_jax.methods.setup import EVIDENCE_WAVES, Setup
from farl_jax.proposers.proposer import CheckedProposer
from farl_jax.proposers.request import Evidence, Operator, Request
from farl_jax.runs.entries import Candidate, Entry
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger


@dataclass(frozen=True)
class Mechanisms:
    """Switches for FARL's groups of mechanisms, which `Farl` describes one by one.

    The ablations A1, A2 and A3 (FARL paper, E.1) switch off the first three, in that order. With `r2e_roles`, R2E's
    explorers, guardians and evolvers write the new designs.
    """

    solver_search: bool = True
    rich_evidence: bool = True
    diversity: bool = True
    r2e_roles: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class FarlSetup(Setup):
    """The inputs of a search, with FARL's switches and whatever it inherits from an earlier run."""

    mechanisms: Mechanisms = Mechanisms()
    inheritance: Inheritance = field(default_factory=Inheritance)

    @property
    def ladder(self) -> Ladder:
        return Ladder(self.budget, self.given)

    @property
    def training_steps(self) -> tuple[int, ...]:
        """The steps of each rung that ranks designs, and then those of the final training."""
        rungs = [rung.steps for rung in self.budget.rungs if not rung.validity]
        return tuple(dict.fromkeys([*rungs, self.final.steps] if self.final else rungs))


class Planner:
    """Holds what is known so far and the slots filled so far, while one wave is planned.

    Attributes:
        setup: The inputs of the search.
        folder: The run's folder.
        wave: The number of the wave being planned, counted from 0.
        entries: The entries of all finished waves.
        rung: The wave's rung of the ladder.
        generation: The wave's generation on that rung, counted from 0.
        seeds: The seeds on which the wave's designs will train.
        bank: Every design so far, trained or not, by id. Planning adds the wave's new designs.
        memory: The scientific memory: every hypothesis, by id. Planning adds the wave's new hypotheses.
        best: Each design's longest-trained entry without a fault, in the order of `best_designs`.
        slots: The designs that are in the wave so far.
        proposer: Writes new designs and diagnoses.
        drafted: The new designs, if the proposer has written them alongside its diagnoses. Otherwise None.
    """

    def __init__(self, setup: FarlSetup, ledger: Ledger, proposer: CheckedProposer) -> None:
        self.setup, self.folder, ladder = setup, ledger.folder, setup.ladder
        self.wave, self.entries = len(ledger.waves()), ledger.entries()
        self.rung, (_, self.generation) = ladder.rung(self.wave), ladder.position(self.wave)
        self.seeds = lane_seeds(setup.seed, self.rung.seeds)
        self.bank: dict[str, Candidate] = ledger.candidates()
        self.memory: dict[str, Hypothesis] = {hypothesis.id: hypothesis for hypothesis in ledger.hypotheses()}
        self.best = best_designs(self.entries, ladder)
        already_trained = {entry.design.id for entry in self.entries if entry.steps == self.rung.steps}
        self.slots = WaveSlots(ladder.size(self.wave), setup.budget.populations, already_trained)
        self.proposer = proposer
        self.drafted: list[Candidate] | None = None
        probe, sensed = Episodes.from_rollouts(setup.probe), ledger.sensing_episodes()
        self._evidence = Evidence(
            setup.description,
            probe,
            sensed=sensed,
            training_steps=setup.training_steps,
            populations=setup.budget.populations,
        )
        self._recent, self._evidence_cache, self._calls = ledger.episodes(EVIDENCE_WAVES), dict[int, Evidence](), 0

    @property
    def on_rung_below(self) -> list[Entry]:
        """The entries of `best` that have reached the rung below this one, best first. The lowest rung has none.

        A design that has trained on this rung is no longer among them. Without the `diversity` mechanism, only the
        entries of this climb count.
        """
        ladder = self.setup.ladder
        steps_below, waves_below = ladder.steps_below(self.wave), ladder.waves_below(self.wave)
        eligible = [e for e in self.best if self.setup.mechanisms.diversity or e.wave in waves_below]
        return [entry for entry in eligible if entry.steps == steps_below]

    @property
    def parents(self) -> list[Entry]:
        """The entries that new designs and diagnoses start from, best first.

        A rung's first generation takes those of the rung below, and its later generations take the rung's own. Of
        those, only the best with each reward program counts, so that the variants of one design do not take over.
        """
        by_reward: dict[str, Entry] = {}
        for entry in self.best:
            if self.generation and entry.steps == self.rung.steps:
                by_reward.setdefault(entry.design.reward, entry)
        return list(by_reward.values()) or self.on_rung_below

    def shown(self, entry: Entry) -> Entry:
        """Return the entry as a proposer may see it: whole, or only its final scores without `rich_evidence`."""
        return entry if self.setup.mechanisms.rich_evidence else final_scores_only(entry)

    def evidence(self, lessons: int) -> Evidence:
        """Return what a proposer may see, with up to `lessons` findings from the scientific memory.

        The result is cached for each value of `lessons`, so it lacks hypotheses that are added after the first call.
        """
        if lessons not in self._evidence_cache:
            ranking = [e for e in self.entries if e.status != "ok" or not self.setup.ladder.rung(e.wave).validity]
            # Until a rung has ranked designs, those that only proved to run show what has been written.
            shown = ranking if self.best else self.entries
            best, history = (list(map(self.shown, entries)) for entries in (self.best, shown))
            later_rounds = self.setup.ladder.proposing_waves_after(self.wave)
            evidence = dataclasses.replace(self._evidence, entries=best, history=history, later_rounds=later_rounds)
            if self.setup.mechanisms.rich_evidence:
                findings = retrieve(list(self.memory.values()), self.setup.conditions, lessons)
                evidence = dataclasses.replace(evidence, recent=self._recent, lessons=findings)
            self._evidence_cache[lessons] = evidence
        return self._evidence_cache[lessons]

    def next_seed(self) -> tuple[int, ...]:
        """Return a random seed that no earlier call in this search has returned."""
        self._calls += 1
        return self.setup.seed, self.wave, self._calls - 1

    def request(self, operator: Operator, count: int, lessons: int, parents: tuple[Entry, ...] = ()) -> Request:
        """Return a request for `count` designs that shows the proposer up to `lessons` findings."""
        mechanisms, shown_parents = self.setup.mechanisms, tuple(map(self.shown, parents))
        steps = self.setup.ladder.ranking_steps(self.wave)
        arguments = (
            operator,
            count,
            self.evidence(lessons),
            self.setup.learners,
            steps,
            self.next_seed(),
            shown_parents,
        )
        return Request(*arguments, fixed_learner=not mechanisms.solver_search, diverse=mechanisms.diversity)

    def offer(self, candidate: Candidate, purpose: str) -> bool:
        """Add a design to the bank, and to the wave if there is room. Return False if there was no room."""
        self.proposer.remember_design(candidate.design)
        return self.slots.add((self.bank.setdefault(candidate.design.id, candidate), purpose))
