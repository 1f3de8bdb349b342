"""The inputs that a method is given when a search starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farl_jax.designs.design import RAW_OBSERVATION, Design
from farl_jax.learners import Learner
from farl_jax.methods.budget import Budget
from farl_jax.methods.plan import FinalSize, lane_seeds
from farl_jax.programs.checker import Checker
from farl_jax.programs.program import Program
from farl_jax.proposers.request import Evidence, Operator, Request, TaskDescription
from farl_jax.runs.entries import Entry, leaders
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.hypotheses import Conditions
from farl_jax.runs.ledger import Ledger
from farl_jax.tasks.rollouts import Rollouts

EVIDENCE_WAVES = 3  # A proposer sees the recorded episodes of this many of the most recent waves.


@dataclass(frozen=True, eq=False)
class Setup:
    """The inputs of a search, checked and loaded.

    Attributes:
        description: What a proposer is told of the task.
        probe: Episodes of random actions.
        budget: The limits that the method must keep to. Its `steps` are what the final training leaves for the waves.
        learners: The learners that designs may use, in the order in which to try them.
        seed: The search's seed.
        checker: Checks and traces programs.
        conditions: The task, access setting and physics engine. They are stored with each test of a hypothesis, so
            that a later run can tell whether its result applies.
        starts: The user's own programs, with those that are `added`.
        memory: The folder of an earlier run to learn from. It is only read before the first wave, so it is None
            when a run is resumed after that.
        stored_settings: The method's settings as the run stored them, if it is being resumed.
        final: The size of the final training that the budget has set steps aside for, or None.
        added: Those of the `starts` that the user gave after the first wave, on resuming.
    """

    description: TaskDescription
    probe: Rollouts
    budget: Budget
    learners: tuple[Learner, ...]
    seed: int
    checker: Checker
    conditions: Conditions
    starts: tuple[Program, ...] = ()
    memory: Path | None = None
    stored_settings: Mapping[str, Any] = field(default_factory=dict)
    final: FinalSize | None = None
    added: tuple[Program, ...] = ()

    @property
    def given(self) -> int:
        """The number of the user's programs that belong in the first wave."""
        return len(set(self.starts) - set(self.added))

    @property
    def controls(self) -> list[Design]:
        """The user's programs that define a reward, each as a design that uses the first learner.

        A program's `width` is the number of features that its `observe` returns, or 0 if it has no `observe`.
        """
        rewards = [program for program in dict.fromkeys(self.starts) if program.terms]
        return [Design(p.source if p.width else RAW_OBSERVATION, p.source, self.learners[0]) for p in rewards]

    @property
    def observations(self) -> list[str]:
        """The sources of the user's programs that define only an observation."""
        return [program.source for program in dict.fromkeys(self.starts) if not program.terms]

    @property
    def random_outcome(self) -> float:
        """The mean outcome of random actions. A design that scores no more than this has made no progress."""
        return float(self.probe.outcome.mean())

    def seeds(self, count: int) -> tuple[int, ...]:
        """Return the seeds for this search's lanes.

        Args:
            count: The number of seeds. A larger count extends the same sequence.
        """
        return lane_seeds(self.seed, count)

    def request(
        self, ledger: Ledger, operator: Operator, count: int, steps: int, parents: Sequence[Entry] = (), number: int = 0
    ) -> Request:
        """Return a request to the proposer that shows it the results so far.

        Args:
            ledger: The run's record.
            operator: How to write the designs, such as `fresh` (from nothing), `mutate` (change a parent),
                `rebalance` (change the weights of a parent's reward terms) or `cross` (combine parents).
            count: The number of designs to ask for.
            steps: The steps for which they will train.
            parents: The entries that the operator works from.
            number: Sets the request apart from others in the same wave, which would otherwise get the same answers.

        Returns:
            A request to pass to `CheckedProposer.propose`.
        """
        probe, entries = Episodes.from_rollouts(self.probe), ledger.entries()
        evidence = Evidence(self.description, probe, ledger.episodes(EVIDENCE_WAVES), leaders(entries), history=entries)
        seed = self.seed, len(ledger.waves()), number
        return Request(operator, count, evidence, self.learners, steps, seed, tuple(parents))
