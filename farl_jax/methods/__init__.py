"""Search methods, which decide what to propose and train next, and the host loop that carries out their plans."""

from farl_jax.designs.design import Design
from farl_jax.methods.farl.method import Farl
from farl_jax.methods.method import Capabilities, Method, Strategy
from farl_jax.methods.plan import FinalSize, Plan, PlannedWave
from farl_jax.methods.setup import Setup
from farl_jax.proposers.proposer import CheckedProposer
from farl_jax.runs.entries import Candidate, Entry, Origin, ranked
from farl_jax.runs.ledger import Ledger

__all__ = [
    "Candidate",
    "Capabilities",
    "CheckedProposer",
    "Design",
    "Entry",
    "Farl",
    "FinalSize",
    "Ledger",
    "Method",
    "Origin",
    "Plan",
    "PlannedWave",
    "Setup",
    "Strategy",
    "ranked",
]
