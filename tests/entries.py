"""Ledger entries from literal numbers."""

from farl_jax.learners import PPO
from farl_jax.population.design import RAW_OBSERVATION, Checkpoint, Design, LaneResult, Score
from farl_jax.runs.entries import Entry, LaneEntry, Origin


def entry(reward, steps, outcomes, learner=None, curve=0.0, terms=None, wave=0):
    """An outcome of None is a lane that failed."""
    point = Checkpoint(steps, 1, curve, 0.0, 1.0, {}, terms or {"total": 1.0}, {"entropy": 0.5})
    results = [
        LaneResult("ok", steps, [point], Score([outcome], {}, 1))
        if outcome is not None
        else LaneResult("nonfinite_learner", 0, [], None)
        for outcome in outcomes
    ]
    lanes = [LaneEntry(i, result, "policies/none", i) for i, result in enumerate(results)]
    return Entry(wave, Design(RAW_OBSERVATION, reward, learner or PPO()), Origin("fresh"), steps, lanes)
