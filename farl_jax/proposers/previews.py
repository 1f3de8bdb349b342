"""Shows what stored episodes say of a proposed reward before it trains, so that its author can revise it."""

from typing import NamedTuple

import numpy as np

from farl_jax.programs.contract import is_summed
from farl_jax.proposers.examiner import Examiner
from farl_jax.proposers.request import Evidence, Proposal
from farl_jax.proposers.term_statistics import (
    Agreement,
    TermStatistics,
    agreement,
    returns,
    rewards,
    term_statistics,
    until_stop,
)


class Preview(NamedTuple):
    """A proposed reward in stored episodes.

    Attributes:
        proposal: The proposal.
        tables: The statistics of its terms in each set of episodes, by a description of the set.
        silent: The summed terms that are zero in every step of all sets.
        agreement: How often it pays the better of two episodes more, or None if none is better than another.
        stops: For each set, the share of the episodes that its `end_episode` would end, if it ends any.
    """

    proposal: Proposal
    tables: dict[str, list[TermStatistics]]
    silent: list[str]
    agreement: Agreement | None
    stops: dict[str, float]


def preview(proposal: Proposal, evidence: Evidence, examiner: Examiner) -> Preview:
    """Apply a proposal's reward to the probe, and to the episodes of the leader if the evidence shows its training."""
    sets = {"random actions": examiner.payments(proposal.reward, None)}
    for leader in evidence.entries[:1]:
        if leader.results[0].curve and examiner.behaviour(leader):
            sets[f"the leader, {leader.design.id}"] = examiner.payments(proposal.reward, leader)
    sets = {name: until_stop(payments) for name, payments in sets.items()}
    tables = {name: term_statistics(payments, proposal.weights) for name, payments in sets.items()}
    by_term = zip(*(table[:-1] for table in tables.values()), strict=True)
    paid = np.concatenate([returns(payments, rewards(payments, proposal.weights)) for payments in sets.values()])
    return Preview(
        proposal,
        tables,
        [rows[0].name for rows in by_term if is_summed(rows[0].name) and not any(row.fires for row in rows)],
        agreement(paid, np.concatenate([payments.episodes.progress for payments in sets.values()])),
        {name: np.mean(returns(p, p.stops) > 0).item() for name, p in sets.items() if p.stops.any()},
    )
