"""The `champion` folder: a design's programs, settings and policies, usable without the rest of the run."""

import dataclasses
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from farl_jax.errors import UserError
from farl_jax.learners import make_learner
from farl_jax.learners.moments import standardize
from farl_jax.population.design import RAW_OBSERVATION, Design
from farl_jax.population.policy import Policy
from farl_jax.programs.bank import observe_lanes
from farl_jax.programs.checker import Checker
from farl_jax.programs.source import read_source
from farl_jax.runs.entries import Entry
from farl_jax.runs.ledger import FORMAT, check_format
from farl_jax.runs.policies import load_policies, save_policies
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Discrete, Interface

FOLDER = "champion"


def write_champion(run: Path, entry: Entry, policy: Policy, interface: Interface, example: np.ndarray) -> None:
    """`example` is a real raw observation, on which the observation program is checked when it is loaded."""
    draft, design = run / f".{FOLDER}", entry.design
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    (draft / "observation.py").write_text(design.observation, encoding="utf-8")
    (draft / "reward.py").write_text(design.reward, encoding="utf-8")
    settings = {
        "format": FORMAT,
        "learner": design.learner.name,
        "hyperparameters": dataclasses.asdict(design.learner),
        "weights": design.weights,
        "steps": entry.steps,
        "seeds": [lane.seed for lane in entry.lanes],
    }
    (draft / "design.json").write_text(json.dumps(settings, indent=2) + "\n")
    (draft / "interface.json").write_text(json.dumps({**dataclasses.asdict(interface), "example": example.tolist()}))
    save_policies(draft / "policy", policy)
    shutil.rmtree(run / FOLDER, ignore_errors=True)
    draft.rename(run / FOLDER)


def read_design(folder: Path) -> tuple[Design, dict[str, Any]]:
    """The design in a champion folder or a run's, and its `design.json`."""
    folder = _champion_in(folder)
    try:
        settings = json.loads((folder / "design.json").read_bytes())
        check_format(settings["format"], folder)
        learner = make_learner(settings["learner"], settings["hyperparameters"], "hyperparameters.")
        weights = dict(settings["weights"])
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"cannot use {folder / 'design.json'}: {cause}") from error
    return Design(read_source(folder / "observation.py"), read_source(folder / "reward.py"), learner, weights), settings


def load_policy(run_dir: str | os.PathLike[str]) -> Callable[[Any], Any]:
    """The champion's deterministic policy on its first seed: one raw observation -> one action.

    The action is an int for a discrete task, else a float32 vector within the task's bounds.
    """
    folder = _champion_in(Path(run_dir).expanduser())
    design, _ = read_design(folder)
    stored = json.loads((folder / "interface.json").read_bytes())
    interface, program = Interface.from_json(stored), None
    if design.observation != RAW_OBSERVATION:
        example = np.array([[stored["example"]]], np.float32)
        steps = Transition(example, None, example, None, None, None, {})
        with Checker(interface, steps, np.ones((1, 1), bool)) as checker:
            program = checker.check(design.observation, "policy")
    actor, moments = jax.tree.map(lambda x: x[0], load_policies(folder / "policy"))

    @jax.jit
    def act(obs: jax.Array) -> jax.Array:
        mapped = observe_lanes([program], jax.numpy.zeros(1, int), obs[None, None], len(moments.mean))[0]
        return interface.actions.from_policy(
            design.learner.mode(actor, interface.actions, standardize(moments, mapped))[0]
        )

    def policy(obs: Any) -> Any:
        if np.shape(obs) != (interface.size,):
            raise UserError(
                f"the policy takes one raw observation of {interface.size} values, not shape {np.shape(obs)}"
            )
        action = np.array(act(np.asarray(obs, np.float32)))
        return int(action) if isinstance(interface.actions, Discrete) else action

    return policy


def _champion_in(folder: Path) -> Path:
    for candidate in (folder, folder / FOLDER):
        if (candidate / "design.json").is_file():
            return candidate
    raise UserError(f"there is no champion in {folder}: it is neither a finished run nor a champion folder")
