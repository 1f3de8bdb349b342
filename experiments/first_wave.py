"""Gives the best design of a search's first wave the search's final training, to show what the later waves added.

    python experiments/first_wave.py RUN TASK OUT

The design is the one of the first wave that got furthest in RUN. It gets the seeds and the held-out episodes of RUN's
champion. RUN must have used the default budget.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import farl_jax
from farl_jax.methods import Candidate, Capabilities, FinalSize, Origin, Plan, Setup, ranked
from farl_jax.methods.fixed import FixedDesigns
from farl_jax.runs.ledger import read_ledger


class Finalist(FixedDesigns):
    def final_training(self) -> FinalSize | None:
        return self.setup.final


@dataclass(frozen=True)
class FirstWave:
    """A method that trains one design of `run` on the first rung, and leaves the rest to the final training."""

    run: str
    capabilities = Capabilities(proposer=False)

    def start(self, setup: Setup) -> Finalist:
        with read_ledger(Path(self.run)) as ledger:
            entries = ledger.entries()
        first = {entry.design.id for entry in entries if entry.wave == 0}
        design, rung = next(e.design for e in ranked(entries) if e.design.id in first), setup.budget.rungs[0]
        return Finalist(setup, Plan(rung.steps, setup.seeds(1), rung.episodes, [Candidate(design, Origin("given"))]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "task", "out"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    with read_ledger(Path(arguments.run)) as searched:
        seed = searched.metadata("settings")["seed"]
    farl_jax.search(task=arguments.task, method=FirstWave(arguments.run), seed=seed, out=arguments.out)
