"""The interface between a search method and the host loop."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from farl_jax.methods.plan import FinalSize, Plan, PlannedWave, RunProgress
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
        """Return the strategy for one search. It is called again when a run is resumed.

        Args:
            setup: The inputs of the search.

        Raises:
            UserError: If the method cannot run with these inputs.
        """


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
        """Return the sizes of all waves, in order. They must fit the budget, and the engine is compiled for them.

        A strategy that defines its own `stop_reason` and `progress` may return a `Counter` of the sizes instead.
        """
        raise NotImplementedError

    def ask(self, ledger: Ledger, proposer: CheckedProposer) -> Plan:
        """Plan the next wave.

        Args:
            ledger: The run's record, which holds the finished waves.
            proposer: Writes new designs, and checks and repairs them.

        Returns:
            The designs to train, with their seeds and training steps.
        """
        raise NotImplementedError

    def tell(self, ledger: Ledger, plan: Plan, entries: list[Entry]) -> list[Hypothesis]:
        """Read a wave's results before they enter the ledger.

        Args:
            ledger: The run's record, without this wave.
            plan: The plan that `ask` returned.
            entries: The result of each of the plan's candidates.

        Returns:
            The hypotheses that are new or changed. The ledger stores them with the wave.
        """
        return []

    def stop_reason(self, ledger: Ledger) -> str | None:
        """Tell whether the search should stop. By default it stops at the budget's target or after the planned waves.

        Args:
            ledger: The run's record.

        Returns:
            The reason for stopping, such as "target" or "budget", or None if there is another wave.
        """
        target, best = self.setup.budget.target, self.champion(ledger)
        if target is not None and best and best.reaches(target):
            return "target"
        return "budget" if len(ledger.waves()) >= len(self.planned_waves()) else None

    def champion(self, ledger: Ledger) -> Entry | None:
        """Choose the entry whose design the search delivers. By default it is the best of those that trained longest.

        Args:
            ledger: The run's record.

        Returns:
            The champion, or None if no design has trained without a fault.
        """
        return next(iter(ranked(ledger.entries())), None)

    def finalist(self, ledger: Ledger) -> Entry | None:
        """Choose the entry whose design gets the final training. By default it is the `champion`.

        Another is delivered only if it then breaks the evaluator's limits no more than the champion does.

        Args:
            ledger: The run's record.
        """
        return self.champion(ledger)

    def final_training(self) -> FinalSize | None:
        """Return the size at which the host loop trains the champion again at the end, or None if it should not."""
        return self.setup.final

    def resumable_entries(self, ledger: Ledger) -> Collection[Entry]:
        """Return the entries whose lanes a later wave may resume, besides those of the last wave.

        The host loop deletes the snapshots of all others. Only a plan with `rung_settings.later_steps` leaves any.

        Args:
            ledger: The run's record.
        """
        return ()

    def progress(self, ledger: Ledger) -> RunProgress:
        """Return the run's total number of waves, and the training steps that are still to come.

        Neither includes the final training.

        Args:
            ledger: The run's record.
        """
        waves = list(self.planned_waves())
        return RunProgress(len(waves), sum(wave.cost for wave in waves[len(ledger.waves()) :]))

    def prepare(self, loop: "HostLoop") -> None:
        """Do any work that comes before the first wave.

        Args:
            loop: The host loop, which gives access to the task, the ledger and the callbacks.
        """

    def resolved_settings(self) -> dict[str, Any]:
        """Return settings that were decided at the start, which the run stores beside the method's fields."""
        return {}
