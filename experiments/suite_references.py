"""Measures random actions, the native reward and the reference design on each task of the suite; see docs/suite.md.

    python experiments/suite_references.py OUT

It writes `suite-references.json` in OUT, beside the runs. The same command resumes.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import farl_jax
from farl_jax.studies.protocols import Suite, SuiteTask
from farl_jax.tasks.rollouts import random_rollouts

FOLDER = Path(__file__).parent / "suite"
TRAINING = {"learner": "ppo", "steps": 500_000, "seeds": 2, "episodes": 50}
RANDOM_EPISODES = 1000


def measure(name: str, task: str, entry: SuiteTask, out: Path) -> dict[str, Any]:
    """Return the mean outcome of random actions on one task, and each design's held-out outcome on each seed."""
    changes = {f"learner.{key}": value for key, value in entry.reference_learner.items()}
    reference = {"reward": FOLDER / "references" / f"{name}.py", **changes}
    designs = {"native": {"reward": "native"}, "reference": reference}
    if entry.kind == "hidden":
        designs["reference_reward_with_raw_observation"] = reference | {"observation": "raw"}
    measured: dict[str, Any] = {
        "random": float(random_rollouts(farl_jax.load_task(task), 0, RANDOM_EPISODES).outcome.mean())
    }
    for design, keys in designs.items():
        measured[design] = farl_jax.train(task=task, out=out / name / design, **TRAINING, **keys).outcome["seeds"]
    return measured


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out, tasks = parser.parse_args().out, {}
    for half in ("tuning", "held_out"):
        suite = Suite(str(FOLDER / "suite.yaml"), half, baseline="")
        columns = suite.columns()
        tasks |= {name: measure(name, columns[name]["task"], entry, out) for name, entry in suite.tasks().items()}
    results = TRAINING | {"random_episodes": RANDOM_EPISODES, "tasks": tasks}
    (out / "suite-references.json").write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
