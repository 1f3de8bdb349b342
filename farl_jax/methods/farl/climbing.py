"""What FARL shares with its control, `halving`: the order of designs, and the climb of the budget's ladder."""

from collections.abc import Collection
from dataclasses import dataclass

from farl_jax.errors import UserError
from farl_jax.methods.farl.ladder import Ladder
from farl_jax.methods.farl.learning_curves import learner_fault
from farl_jax.methods.farl.merit import by_merit
from farl_jax.methods.farl.warm_starts import in_turns
from farl_jax.methods.method import Strategy
from farl_jax.methods.plan import RunProgress
from farl_jax.runs.entries import Entry, leaders, ranked
from farl_jax.runs.ledger import Ledger

# A violation this small, about 5% of one limit, is within what another seed or a longer training changes.
_NEAR_LIMITS = 0.05


def best_designs(entries: list[Entry], ladder: Ladder) -> list[Entry]:
    """Return each design's longest-trained entry without a fault, best first.

    This is the only order by which either method promotes designs and chooses parents. Validity rungs do not count,
    and designs whose learner did not learn are left out.
    """
    rankable = [entry for entry in entries if not ladder.rung(entry.wave).validity]
    best = [entry for entry in leaders(rankable) if not learner_fault(entry)]
    return in_turns(by_merit(best) if ladder.budget.rank_with_training else best)


def valid_designs(entries: list[Entry], wave: int) -> list[Entry]:
    """Return the entries of a wave on a validity rung that pass it, whatever they scored."""
    return [entry for entry in entries if entry.wave == wave and entry.status == "ok" and not learner_fault(entry)]


def require_first_wave(ladder: Ladder) -> None:
    """Raise a `UserError` if not even the first wave fits the budget."""
    if (first_cost := ladder.cost(0)) > ladder.budget.steps:
        raise UserError(
            f"budget.steps={ladder.budget.steps:,} is less than the first wave's {first_cost:,}; "
            "raise it, or choose a smaller budget such as budget=smoke"
        )


@dataclass(frozen=True)
class LadderStrategy(Strategy):
    """A strategy whose waves are those of the budget's ladder. A subclass fills their slots."""

    @property
    def ladder(self) -> Ladder:
        return Ladder(self.setup.budget, self.setup.given)

    def stop_reason(self, ledger: Ledger) -> str | None:
        target, ladder = self.setup.budget.target, self.ladder
        if target is not None:
            best = ranked([e for e in ledger.entries() if not (ladder.rung(e.wave).validity or e.inherited)])
            if best and best[0].reaches(target):
                return "target"
        return "budget" if len(ledger.waves()) >= self.progress(ledger).waves else None

    def champion(self, ledger: Ledger) -> Entry | None:
        from_scratch = [entry for entry in ledger.entries() if not entry.inherited]
        best = best_designs(from_scratch, self.ladder) if self.setup.budget.rank_with_training else []
        return min(best or ranked(from_scratch), key=lambda entry: (-entry.steps, entry.violation), default=None)

    def finalist(self, ledger: Ledger) -> Entry | None:
        """Return the champion, or a design that trained as long, scores higher and only just breaks a limit."""
        if (champion := self.champion(ledger)) is None:
            return None
        peers = [entry for entry in ranked(ledger.entries()) if entry.steps == champion.steps and not entry.inherited]
        near = [entry for entry in peers if champion.violation < entry.violation <= _NEAR_LIMITS]
        return max([champion, *near], key=lambda entry: entry.score)

    def progress(self, ledger: Ledger) -> RunProgress:
        return self.ladder.progress(len(ledger.waves()))

    def resumable_entries(self, ledger: Ledger) -> Collection[Entry]:
        """Return this climb's best entries on the next wave's rung and the one below, as many as can be promoted."""
        ladder, wave, kept = self.ladder, len(ledger.waves()), list[Entry]()
        rungs, (index, _) = ladder.budget.rungs, ladder.position(wave)
        best = [entry for entry in best_designs(ledger.entries(), ladder) if entry.wave >= wave - wave % ladder.height]
        for upper in range(max(1, index), min(index + 2, len(rungs))):
            on_rung = [entry for entry in best if entry.steps == rungs[upper - 1].steps]
            kept += on_rung[: self.most_promotions(upper) * rungs[upper].generations]
        return kept

    def most_promotions(self, index: int) -> int:
        """Return the most designs that one wave promotes to the rung with this index."""
        return self.setup.budget.rungs[index].promoted
