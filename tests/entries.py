"""Ledger entries and hypotheses from literal numbers."""

import dataclasses

from farl_jax.designs.design import RAW_OBSERVATION, Design
from farl_jax.designs.results import Checkpoint, LaneResult, Score
from farl_jax.learners import PPO
from farl_jax.runs.entries import Entry, LaneEntry, Origin
from farl_jax.runs.hypotheses import Conditions, Explanation, Hypothesis

CONDITIONS = Conditions("task", "withheld", "jax")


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


def with_results(entry, **changes):
    lanes = [dataclasses.replace(lane, result=dataclasses.replace(lane.result, **changes)) for lane in entry.lanes]
    return dataclasses.replace(entry, lanes=lanes)


def learning(reward, outcome, returns, seeds=1, **milestones):
    """An entry with a checkpoint of 100 episodes for each of the `returns`, and each milestone's rates at them."""
    curve = [
        Checkpoint(
            i + 1, 100, outcome, paid, 1.0, {name: rates[i] for name, rates in milestones.items()}, {"total": 1.0}, {}
        )
        for i, paid in enumerate(returns)
    ]
    score = Score([outcome], {name: [False] for name in milestones}, 1)
    return with_results(entry(reward, 10, [outcome] * seeds), curve=curve, score=score)


def hypothesis(axis="reward", change=None, state="proposed", reference=None, **stated):
    reference = reference or Design(RAW_OBSERVATION, "a", PPO())
    treatment = dataclasses.replace(reference, **(change or {"reward": "b"}))
    texts = {"kind": "kind", "claim": "claim", "metric": "outcome", "prediction": "up", "falsifier": "down"}
    return Hypothesis(Explanation(axis=axis, **texts | stated), "planner", reference, treatment, CONDITIONS, state)
