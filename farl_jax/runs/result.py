"""result.json, and the same as a Python object."""

import dataclasses
import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farl_jax.population.design import Score
from farl_jax.runs.champion import FOLDER
from farl_jax.runs.entries import Entry
from farl_jax.runs.ledger import FORMAT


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


def write_result(result: Result) -> None:
    data = {"format": FORMAT, **{name: value for name, value in vars(result).items() if name != "out"}}
    draft = result.out / ".result.json"
    draft.write_text(json.dumps(data, indent=1, allow_nan=False) + "\n")
    draft.replace(result.out / "result.json")


def champion_row(entry: Entry) -> dict[str, Any]:
    design = entry.design
    return {
        "id": design.id,
        "observation": f"{FOLDER}/observation.py",
        "reward": f"{FOLDER}/reward.py",
        "learner": design.learner.name,
        "hyperparameters": dataclasses.asdict(design.learner),
        "weights": design.weights,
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
        "learner": entry.design.learner.name,
        **dataclasses.asdict(entry.origin),
    }
