"""The budget ladder: propose, train, promote by outcome, and revise the leaders from the evidence.

Wave n stands on rung n modulo the ladder's height, so a larger budget climbs it again with new designs.
"""

from collections import Counter
from dataclasses import dataclass

from farl_jax.learners import Learner
from farl_jax.methods.plan import Budget, Outlook, Plan, Rung, lane_seeds
from farl_jax.population.design import Design
from farl_jax.proposers.request import Brief, Evidence, Operator, Request
from farl_jax.runs.entries import Candidate, Entry, Episodes, Origin, leaders
from farl_jax.runs.ledger import Ledger

# Operators and the ranks of their parents, in the order in which a wave's slots are dealt to them.
REVISIONS: tuple[tuple[Operator, tuple[int, ...]], ...] = (
    ("mutate", (0,)),
    ("rebalance", (0,)),
    ("cross", (0, 1)),
    ("mutate", (1,)),
    ("fresh", ()),
    ("rebalance", (1,)),
    ("mutate", (2,)),
    ("fresh", ()),
)
EVIDENCE_WAVES = 3
_LARGEST_REQUEST = 8  # designs, so that one LLM reply holds them all
_RECORDED_EPISODES = 32  # a wave, or one a lane if that is more


def promotions(entries: list[Entry], rung: Rung) -> list[Entry]:
    """The best designs that have not yet trained at this rung's depth."""
    tried = {entry.design.id for entry in entries if entry.steps >= rung.steps}
    return [entry for entry in leaders(entries) if entry.design.id not in tried][: rung.promoted]


def operators(slots: int, parents: int) -> list[tuple[Operator, tuple[int, ...], int]]:
    """Requests as (operator, parents' ranks, count). A slot whose parents do not exist starts afresh."""
    dealt = (REVISIONS[slot % len(REVISIONS)] for slot in range(slots))
    fresh: tuple[Operator, tuple[int, ...]] = ("fresh", ())
    counts = Counter(kind if max(kind[1], default=-1) < parents else fresh for kind in dealt)
    return [
        (operator, ranks, min(_LARGEST_REQUEST, count - start))
        for (operator, ranks), count in counts.items()
        for start in range(0, count, _LARGEST_REQUEST)
    ]


@dataclass(frozen=True)
class Ladder:
    """The user's `controls`, and a design around each of their `observations`, take first-wave slots."""

    brief: Brief
    probe: Episodes
    budget: Budget
    learners: tuple[Learner, ...]
    seed: int
    controls: tuple[Design, ...] = ()
    observations: tuple[str, ...] = ()

    def ask(self, ledger: Ledger) -> Plan | None:
        if len(ledger.waves()) >= self.outlook(ledger).waves:
            return None
        wave, entries = len(ledger.waves()), ledger.entries()
        rung, best = self._rung(wave), leaders(entries)
        evidence = Evidence(self.brief, self.probe, ledger.episodes(EVIDENCE_WAVES), best)
        candidates = [Candidate(entry.design, entry.origin) for entry in promotions(entries, rung)]
        requests: list[Request] = []

        def request(operator: Operator, ranks: tuple[int, ...], count: int, observation: str | None = None) -> None:
            seed, parents = (self.seed, wave, len(requests)), tuple(best[rank] for rank in ranks)
            requests.append(Request(operator, count, evidence, self.learners, rung.steps, seed, parents, observation))

        if wave == 0:
            candidates += [Candidate(design, Origin("start")) for design in self.controls]
            for observation in self.observations:
                request("fresh", (), 1, observation)
        # Slots that promotion leaves empty go to new designs, so a failed wave does not end the search.
        for dealt in operators(self._size(wave) - len(candidates) - len(requests), len(best)):
            request(*dealt)
        recorded = max(1, _RECORDED_EPISODES // (self._size(wave) * rung.seeds))
        return Plan(rung.steps, lane_seeds(self.seed, rung.seeds), rung.episodes, candidates, requests, recorded)

    def outlook(self, ledger: Ledger) -> Outlook:
        """A wave is charged in full even if some of its proposals fail, so the schedule never shifts."""
        height = len(self.budget.rungs)
        climb = sum(map(self.cost, range(1, height + 1)))  # wave 0 stands apart: controls can enlarge it
        climbs, left = divmod(self.budget.steps - self.cost(0), climb)
        waves = 1 + climbs * height
        while self.cost(waves) <= left:
            waves, left = waves + 1, left - self.cost(waves)
        return Outlook(waves, self.budget.steps - left - sum(map(self.cost, range(len(ledger.waves())))))

    def cost(self, wave: int) -> int:
        return self._size(wave) * self._rung(wave).seeds * self._rung(wave).steps

    def _rung(self, wave: int) -> Rung:
        return self.budget.rungs[wave % len(self.budget.rungs)]

    def _size(self, wave: int) -> int:
        given = len(self.controls) + len(self.observations) if wave == 0 else 0
        return max(given, self._rung(wave).promoted + self._rung(wave).proposed, 1)
