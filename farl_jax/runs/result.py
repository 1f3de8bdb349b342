"""result.json, and the same as a Python object."""

import dataclasses
import json
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farl_jax.designs.design import Design
from farl_jax.designs.results import Score
from farl_jax.runs.champion import FOLDER
from farl_jax.runs.entries import Entry, Refusal
from farl_jax.runs.files import write_atomically
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import SUMMARY_FORMAT


@dataclass(frozen=True)
class Result:
    """What `search` and `train` return: the run's folder `out`, and the keys of its result.json."""

    out: Path
    task: str
    method: str
    llm: str | None
    stopped: str
    champion: dict[str, Any] | None
    outcome: dict[str, Any] | None
    native_outcome: dict[str, Any] | None
    designs: list[dict[str, Any]] = dataclasses.field(repr=False)
    cost: dict[str, float]
    settings: dict[str, Any] = dataclasses.field(repr=False)
    hypotheses: list[dict[str, Any]] = dataclasses.field(repr=False, default_factory=list)
    sensing: dict[str, Any] | None = dataclasses.field(repr=False, default=None)
    fully_withheld: bool = dataclasses.field(repr=False, default=False)
    refusals: list[dict[str, Any]] = dataclasses.field(repr=False, default_factory=list)
    runtime: dict[str, Any] = dataclasses.field(repr=False, default_factory=dict)


def write_result(result: Result) -> None:
    write_json_result(result.out, {name: value for name, value in vars(result).items() if name != "out"})


def write_json_result(folder: Path, data: dict[str, Any]) -> None:
    write_atomically(
        folder / "result.json", json.dumps({"format": SUMMARY_FORMAT, **data}, indent=1, allow_nan=False).encode()
    )


def champion_row(entry: Entry) -> dict[str, Any]:
    design = entry.as_trained
    return {
        "id": entry.design.id,
        "observation": f"{FOLDER}/observation.py",
        "reward": f"{FOLDER}/reward.py",
        "learner": design.learner.name,
        "hyperparameters": design.learner.hyperparameters(),
        "weights": design.weights,
        **_aids_row(design),
        "steps": entry.steps,
    }


def outcome_row(scores: list[Score]) -> dict[str, Any]:
    """Equal-seed mean and sample SD; `episodes` is for each seed."""
    means = [score.mean for score in scores]
    return {
        "mean": statistics.fmean(means),
        "sd": statistics.stdev(means) if len(means) > 1 else None,
        "seeds": means,
        "episodes": len(scores[0].outcomes),
        "episode_outcomes": [score.outcomes for score in scores],
        "milestones": {
            name: statistics.fmean(flag for score in scores for flag in score.milestones[name])
            for name in scores[0].milestones
        },
    }


def design_row(entry: Entry) -> dict[str, Any]:
    """`seeds` has the score on the selection episodes for each seed, null for a lane with a fault."""
    return {
        "id": entry.design.id,
        "steps": entry.steps,
        "status": entry.status,
        "seeds": entry.scores,
        "wave": entry.wave,
        "envs": entry.as_trained.learner.envs,
        "reused_steps": sum(result.reused_steps for result in entry.results),
        "learner": entry.design.learner.name,
        **_aids_row(entry.design),
        "purpose": entry.purpose,
        **dataclasses.asdict(entry.origin),
    }


def hypothesis_rows(hypotheses: list[Hypothesis]) -> list[dict[str, Any]]:
    """Those with a test first. `reference` and `treatment` are design ids."""
    return [
        {
            "id": hypothesis.id,
            "state": hypothesis.state,
            **dataclasses.asdict(hypothesis.explanation),
            "author": hypothesis.author,
            "reference": hypothesis.reference.id,
            "treatment": hypothesis.treatment.id,
            "conditions": {**vars(hypothesis.conditions), "learner": hypothesis.reference.learner.name},
            "inherited": hypothesis.inherited,
            "tests": list(map(dataclasses.asdict, hypothesis.tests)),
        }
        for hypothesis in sorted(hypotheses, key=lambda hypothesis: not hypothesis.tests)
    ]


def refusal_rows(refusals: list[Refusal]) -> list[dict[str, Any]]:
    """The commonest cause first."""
    return [{"cause": cause, "times": times} for cause, times in Counter(r.cause for r in refusals).most_common()]


def _aids_row(design: Design) -> dict[str, Any]:
    return {"exploration": design.exploration.profile, "relay": design.relay and design.relay.milestone}
