"""What `memory=EARLIER_RUN` takes from another run: its findings and its bank."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from farl_jax.errors import UserError
from farl_jax.runs.entries import Candidate, leaders
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import read_ledger

_MOST_DESIGNS = 32  # each is checked anew


@dataclass(frozen=True)
class Inheritance:
    """`designs` come best first."""

    designs: list[Candidate] = field(default_factory=list)
    hypotheses: list[Hypothesis] = field(default_factory=list)


def read_inheritance(folder: Path, access: str) -> Inheritance:
    with read_ledger(folder) as ledger:
        if not ledger.waves():
            raise UserError(f"memory={folder} has finished no wave, so there is nothing to start from")
        if (earlier := ledger.metadata("settings")["access"]) != access:
            raise UserError(
                f"memory={folder} was made with access={earlier}, and this search has access={access}; "
                "what one setting may see must not pass into the other"
            )
        designs = [entry.candidate for entry in leaders(ledger.entries())[:_MOST_DESIGNS]]
        return Inheritance(designs, [dataclasses.replace(found, inherited=True) for found in ledger.hypotheses()])
