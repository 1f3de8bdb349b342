"""Reads the designs and hypotheses of an earlier run, for a FARL search that is given `memory=EARLIER_RUN`."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from farl_jax.errors import UserError
from farl_jax.runs.entries import Candidate, leaders
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import read_ledger

_MAX_DESIGNS = 32  # The number is limited because each design must be checked again on this task.


@dataclass(frozen=True)
class Inheritance:
    """An earlier run's best designs, best first, and all of its hypotheses."""

    designs: list[Candidate] = field(default_factory=list)
    hypotheses: list[Hypothesis] = field(default_factory=list)


def read_inheritance(folder: Path, access: str) -> Inheritance:
    """Read the earlier run in `folder`. Raise a `UserError` if it has no finished wave, or another `access` setting."""
    with read_ledger(folder) as ledger:
        if not ledger.waves():
            raise UserError(f"memory={folder} has finished no wave, so there is nothing to start from")
        if (earlier_access := ledger.metadata("settings", {}).get("access")) != access:
            raise UserError(
                f"memory={folder} was made with access={earlier_access}, and this search has access={access}; "
                "use an earlier run with the same access, so that nothing withheld can leak"
            )
        designs = [entry.candidate for entry in leaders(ledger.entries())[:_MAX_DESIGNS]]
        return Inheritance(
            designs, [dataclasses.replace(hypothesis, inherited=True) for hypothesis in ledger.hypotheses()]
        )
