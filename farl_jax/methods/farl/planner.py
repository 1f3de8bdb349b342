"""One turn of the search: what it was set up with, and what the ledger says as the next wave is planned."""

import dataclasses
from dataclasses import dataclass, field

from farl_jax.methods.farl.inheritance import Inheritance
from farl_jax.methods.farl.ladder import Ladder
from farl_jax.methods.farl.learning_curves import learner_fault
from farl_jax.methods.farl.reports import final_scores_only
from farl_jax.methods.farl.scientific_memory import retrieve
from farl_jax.methods.farl.slots import WaveSlots
from farl_jax.methods.plan import lane_seeds
from farl_jax.methods.setup import EVIDENCE_WAVES, Setup
from farl_jax.proposers.proposer import CheckedProposer
from farl_jax.proposers.request import Evidence, Operator, Request
from farl_jax.runs.entries import Candidate, Entry, leaders
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger


@dataclass(frozen=True)
class Mechanisms:
    """The groups that the ablations A1, A2 and A3 switch off, in that order (E.1).

    With `r2e_roles`, R2E's explorers, guardians and evolvers write the new designs.
    """

    solver_search: bool = True
    rich_evidence: bool = True
    diversity: bool = True
    r2e_roles: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class FarlSetup(Setup):
    mechanisms: Mechanisms = Mechanisms()
    inheritance: Inheritance = field(default_factory=Inheritance)

    @property
    def ladder(self) -> Ladder:
        return Ladder(self.budget, len(self.controls) + len(self.observations))


class Planner:
    """`bank` and `memory` gain what the turn brings. `best` has each healthy design's deepest entry, best first."""

    def __init__(self, setup: FarlSetup, ledger: Ledger, proposer: CheckedProposer) -> None:
        self.setup, self.folder, ladder = setup, ledger.folder, setup.ladder
        self.wave, self.entries = len(ledger.waves()), ledger.entries()
        self.rung = ladder.rung(self.wave)
        self.seeds = lane_seeds(setup.seed, self.rung.seeds)
        self.bank: dict[str, Candidate] = ledger.candidates()
        self.memory: dict[str, Hypothesis] = {found.id: found for found in ledger.hypotheses()}
        judged = [entry for entry in self.entries if not ladder.rung(entry.wave).validity]
        self.best = [entry for entry in leaders(judged) if not learner_fault(entry)]
        done = {entry.design.id for entry in self.entries if entry.steps == self.rung.steps}
        self.slots = WaveSlots(ladder.size(self.wave), setup.budget.populations, done)
        self.proposer = proposer
        self._evidence = Evidence(setup.description, Episodes.public(setup.probe), sensed=ledger.sensed())
        self._recent, self._views, self._calls = ledger.episodes(EVIDENCE_WAVES), dict[int, Evidence](), 0

    @property
    def climbing(self) -> list[Entry]:
        """The designs that stand on the rung below, best first. Without diversity, only the last wave's."""
        below = self.setup.ladder.rung(self.wave - 1).steps
        recent = [e for e in self.best if self.setup.mechanisms.diversity or e.wave == self.wave - 1]
        return [entry for entry in recent if entry.steps == below < self.rung.steps]

    def shown(self, entry: Entry) -> Entry:
        return entry if self.setup.mechanisms.rich_evidence else final_scores_only(entry)

    def evidence(self, lessons: int) -> Evidence:
        """What a proposer may see, with so many findings."""
        if lessons not in self._views:
            view = dataclasses.replace(self._evidence, entries=list(map(self.shown, self.best)))
            if self.setup.mechanisms.rich_evidence:
                found = retrieve(list(self.memory.values()), self.setup.conditions, lessons)
                view = dataclasses.replace(view, recent=self._recent, lessons=found)
            self._views[lessons] = view
        return self._views[lessons]

    def next_seed(self) -> tuple[int, ...]:
        self._calls += 1
        return self.setup.seed, self.wave, self._calls - 1

    def request(self, operator: Operator, count: int, lessons: int, parents: tuple[Entry, ...] = ()) -> Request:
        mechanisms, shown = self.setup.mechanisms, tuple(map(self.shown, parents))
        # A validity rung says nothing of learning, so designs are written for the depth that will judge them.
        steps = next(r.steps for r in self.setup.budget.rungs if r.steps >= self.rung.steps and not r.validity)
        asked = (operator, count, self.evidence(lessons), self.setup.learners, steps, self.next_seed(), shown)
        return Request(*asked, fixed_solver=not mechanisms.solver_search, diverse=mechanisms.diversity)

    def offer(self, candidate: Candidate, purpose: str) -> bool:
        """Bank a design, and give it a place if there is room."""
        self.proposer.remember_design(candidate.design)
        return self.slots.add((self.bank.setdefault(candidate.design.id, candidate), purpose))
