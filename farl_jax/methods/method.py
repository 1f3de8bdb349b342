"""The interface between a search method and the host loop."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from farl_jax.methods.plan import Plan, PlannedWave, RunProgress
from farl_jax.methods.setup import Setup
from farl_jax.proposers.proposer import CheckedProposer
from farl_jax.runs.entries import Entry, ranked
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger

if TYPE_CHECKING:
    from farl_jax.methods.loop import HostLoop


class Method(Protocol):
    """A search method with its settings.

    If it is a dataclass, a run stores its fields, and `method.KEY=VALUE` sets them. An attribute `capabilities` may
    say which of a search's inputs it uses, and is otherwise `Capabilities()`.
    """

    def start(self, setup: Setup) -> "Strategy":
        """Return the strategy for one search, or raise a `UserError`. It is called again when a run is resumed."""


class Capabilities(NamedTuple):
    """The inputs that a method uses. A search refuses `start`, `memory` or several learners where they are not used.

    Attributes:
        proposer: Whether it asks for designs. If not, no LLM is contacted.
        several_learners: Whether it chooses among learners. If not, it gets one, which is PPO by default.
        start: Whether it trains the user's own programs, which it finds in `Setup.controls`.
        memory: Whether it reads the earlier run in `Setup.memory`.
    """

    proposer: bool = True
    several_learners: bool = True
    start: bool = False
    memory: bool = False


@dataclass(frozen=True)
class Strategy:
    """Plans the waves of one search. A subclass must define `planned_waves` and `ask`.

    A strategy keeps no state of its own and derives every decision from the ledger, which is why any run can resume.

    Attributes:
        setup: The inputs of the search.
    """

    setup: Setup

    def planned_waves(self) -> Collection[PlannedWave]:
        """Return the sizes of all waves, in order. They must fit the budget, and the engine is compiled for them."""
        raise NotImplementedError

    def ask(self, ledger: Ledger, proposer: CheckedProposer) -> Plan:
        """Return the next wave, given the finished waves in the `ledger`."""
        raise NotImplementedError

    def tell(self, ledger: Ledger, plan: Plan, entries: list[Entry]) -> list[Hypothesis]:
        """Read a wave's results before they enter the ledger, and return the hypotheses that are new or changed."""
        return []

    def stop_reason(self, ledger: Ledger) -> str | None:
        """Return why there is no next wave, or None. By default the search stops after the planned waves."""
        target, best = self.setup.budget.target, self.champion(ledger)
        if target is not None and best and best.score >= target:
            return "target"
        return "budget" if len(ledger.waves()) >= len(self.planned_waves()) else None

    def champion(self, ledger: Ledger) -> Entry | None:
        """Return the entry to deliver. By default it is the best of those that trained for longest."""
        return next(iter(ranked(ledger.entries())), None)

    def progress(self, ledger: Ledger) -> RunProgress:
        """Return the number of waves in all, and the training steps that are still to come."""
        waves = list(self.planned_waves())
        return RunProgress(len(waves), sum(wave.cost for wave in waves[len(ledger.waves()) :]))

    def prepare(self, loop: "HostLoop") -> None:
        """Do any work that comes before the first wave."""

    def resolved_settings(self) -> dict[str, Any]:
        """Return settings that were decided at the start, which the run stores beside the method's fields."""
        return {}
