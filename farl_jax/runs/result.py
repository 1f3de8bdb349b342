"""The `Result` of a run, and the functions that build, write and read the sections of its result.json."""

import dataclasses
import json
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farl_jax.designs.design import Design
from farl_jax.designs.results import Score, metric_means, violation_of
from farl_jax.runs.champion import FOLDER
from farl_jax.runs.damage import DamageError, listed_checksums, reading, set_aside, verify_checksum, write_with_checksum
from farl_jax.runs.entries import Entry, Refusal
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import SUMMARY_FORMAT, check_format

RESULT = "result.json"


@dataclass(frozen=True)
class Result:
    """The summary of a run, which `search` and `train` return.

    Every field but `out` is also a key of the run's result.json. docs/runs.md lists the keys within each.

    Attributes:
        out: The run's folder.
        task: The task's name.
        method: The method's name, or `train`.
        llm: The proposer's name, or None for `train`.
        stopped: Why the run stopped, such as `budget`, `target`, `time`, `money`, `tokens` or `finish`.
        champion: The best design's id, program files, learner and settings, or None if no design trained.
        outcome: The champion's outcome on held-out episodes, with its `mean` and `sd` over seeds, or None if there is
            no champion.
        native_outcome: The same on native MuJoCo for a champion that trained on MJX or Warp, and otherwise None.
        designs: A row for each design in each wave and for the final training, with its status, scores and origin.
        cost: The environment steps, tokens, US dollars and seconds that the run spent.
        settings: The run's settings, with `auto` values resolved.
        hypotheses: A row for each hypothesis, with the tested ones first.
        sensing: A summary of the explorer that FARL trains before its first wave, or None if there was none.
        fully_withheld: Whether the native reward was entirely hidden from the search. It is False with
            `access=available`, or where the outcome only restates the native return.
        refusals: Each `cause` for which a proposal was refused and how many `times`, the commonest first.
        runtime: The device, the platform and the library versions.
        policy: The index of the `seed` that `load_policy` gives, with its own held-out `mean`, or None if there is no
            champion.
        steering: Each change that was made on resuming: its `key`, the values `before` and `after`, and the `wave` from
            which it held.
    """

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
    policy: dict[str, Any] | None = None
    steering: list[dict[str, Any]] = dataclasses.field(repr=False, default_factory=list)


def write_result(result: Result) -> None:
    """Write result.json in the run's folder."""
    write_json_result(result.out, {name: value for name, value in vars(result).items() if name != "out"})


def write_json_result(folder: Path, data: dict[str, Any]) -> None:
    """Write `data` and the format's version to result.json in `folder`. A damaged one is first set aside."""
    try:
        if (folder / RESULT).exists():
            read_result(folder)
    except DamageError:
        set_aside(folder / RESULT)
    write_with_checksum(
        folder, RESULT, json.dumps({"format": SUMMARY_FORMAT, **data}, indent=1, allow_nan=False).encode()
    )


def read_result(folder: Path) -> dict[str, Any]:
    """Return the contents of a run's result.json, or raise `DamageError` if it is missing or damaged."""
    remedy = "Repeat the command that made the run, which writes it again from the ledger."
    with reading(path := folder / RESULT, remedy):
        result: dict[str, Any] = json.loads(path.read_bytes())
        check_format(result["format"], path, SUMMARY_FORMAT)
        if RESULT not in listed_checksums(folder):
            _check_outcomes(result)
    verify_checksum(folder, RESULT, remedy)
    return result


def _check_outcomes(result: dict[str, Any]) -> None:
    """Raise `ValueError` if an outcome is not the mean of its episodes. A file without a checksum is checked so."""
    for outcome in filter(None, (result.get("outcome"), result.get("native_outcome"))):
        means = list(map(statistics.fmean, outcome["episode_outcomes"]))
        pairs = zip([statistics.fmean(means), *means], [outcome["mean"], *outcome["seeds"]], strict=True)
        if not all(math.isclose(*pair, abs_tol=1e-9) for pair in pairs):
            raise ValueError("its outcome is not the mean of its episodes")


def champion_row(entry: Entry, finals: Sequence[Entry] = (), controller: bool | None = None) -> dict[str, Any]:
    """Return the `champion` section of result.json, with the hyperparameters that the design trained with.

    `finals` are the run's rounds of final training, of which the entry may be a last one. `controller` says whether its
    policy copies its input, or is None if that was not tested.
    """
    design = entry.as_trained
    rounds = [
        other for other in finals if entry.final and (other.wave, other.design.id) == (entry.wave, entry.design.id)
    ]
    return {
        "id": entry.design.id,
        "observation": f"{FOLDER}/observation.py",
        "reward": f"{FOLDER}/reward.py",
        "learner": design.learner.name,
        "hyperparameters": design.learner.hyperparameters(),
        "weights": design.weights,
        **_aids_row(design),
        "steps": entry.steps,
        "policy_steps": [result.policy_steps or result.trained_steps for result in entry.results],
        "final_training": entry.trained_afresh,
        "started_seeds": max(len(other.lanes) for other in [entry, *rounds]),
        "controller": controller,
    }


def outcome_row(scores: list[Score]) -> dict[str, Any]:
    """Return the `outcome` section of result.json, given one held-out score per seed.

    The mean and the sample standard deviation are over the seeds' means, and `episodes` is the number per seed.
    """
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
        **_metrics_row(scores),
        "limits": {name: {"at_least": low, "at_most": high} for name, (low, high) in scores[0].limits.items()},
    }


def policy_row(seed: int, scores: list[Score]) -> dict[str, Any]:
    """Return the `policy` section of result.json, given the delivered seed's index and each seed's held-out score."""
    return {"seed": seed, "mean": scores[seed].mean, **_metrics_row([scores[seed]])}


def _metrics_row(scores: list[Score]) -> dict[str, Any]:
    return {"metrics": metric_means(scores), "feasible": not violation_of(scores)}


def design_row(entry: Entry) -> dict[str, Any]:
    """Return one row of `designs` in result.json.

    Its `seeds` has each seed's score on the selection episodes, or None for a lane with a fault.
    """
    return {
        "id": entry.design.id,
        "steps": entry.steps,
        "status": entry.status,
        "seeds": entry.scores,
        **({"metrics": entry.metrics, "violation": entry.violation} if entry.metrics else {}),
        "wave": entry.wave,
        "envs": entry.as_trained.learner.envs,
        "reused_steps": sum(result.reused_steps for result in entry.results),
        "inherited_from": next(filter(None, (lane.inherited_from for lane in entry.lanes)), None),
        "learner": entry.design.learner.name,
        **_aids_row(entry.design),
        "purpose": entry.purpose,
        **dataclasses.asdict(entry.origin),
    }


def hypothesis_rows(hypotheses: list[Hypothesis]) -> list[dict[str, Any]]:
    """Return the `hypotheses` section of result.json, tested ones first. Designs appear as their ids."""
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
    """Return the `refusals` section of result.json: each cause with its count, the commonest first."""
    return [{"cause": cause, "times": times} for cause, times in Counter(r.cause for r in refusals).most_common()]


def _aids_row(design: Design) -> dict[str, Any]:
    """Return the design's exploration profile, and its relay's milestone or None."""
    return {"exploration": design.exploration.profile, "relay": design.relay and design.relay.milestone}
