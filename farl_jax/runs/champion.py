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
from farl_jax.learners.moments import standardize
from farl_jax.population.design import RAW_OBSERVATION, Design
from farl_jax.population.policy import Policy
from farl_jax.programs.bank import Bank, observe_lanes
from farl_jax.programs.checker import Checker
from farl_jax.programs.source import read_source
from farl_jax.runs.entries import Entry
from farl_jax.runs.export import export_network
from farl_jax.runs.ledger import FORMAT, check_format
from farl_jax.runs.policies import copy_source, has_source, load_policies, save_policies
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Discrete, Interface

FOLDER = "champion"


def write_champion(
    run: Path, entry: Entry, policy: Policy, interface: Interface, example: np.ndarray, width: int
) -> None:
    """`example` is a real raw observation, on which the programs are checked when they are loaded.

    `width` is the observation program's.
    """
    draft, design = run / f".{FOLDER}", entry.as_trained
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    (draft / "observation.py").write_text(design.observation, encoding="utf-8")
    (draft / "reward.py").write_text(design.reward, encoding="utf-8")
    settings = {
        "format": FORMAT,
        "learner": design.learner.name,
        "hyperparameters": dataclasses.asdict(design.learner),
        "weights": design.weights,
        **design.aids(),
        "steps": entry.steps,
        "seeds": [lane.seed for lane in entry.lanes],
    }
    (draft / "design.json").write_text(json.dumps(settings, indent=2) + "\n")
    (draft / "interface.json").write_text(json.dumps({**dataclasses.asdict(interface), "example": example.tolist()}))
    save_policies(draft / "policy", policy)
    export_network(draft, design.learner, policy, interface.actions, width)
    copy_source(design, run, draft)
    shutil.rmtree(run / FOLDER, ignore_errors=True)
    draft.rename(run / FOLDER)


def read_design(folder: Path) -> tuple[Design, dict[str, Any]]:
    """The design in a champion folder or a run's, and its `design.json`."""
    folder = champion_in(folder)
    programs = {name: read_source(folder / f"{name}.py") for name in ("observation", "reward")}
    try:
        settings = json.loads((folder / "design.json").read_bytes())
        check_format(settings["format"], folder)
        return Design.from_json(settings | programs), settings
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"cannot use {folder / 'design.json'}: {cause}") from error


def read_interface(folder: Path) -> tuple[Interface, np.ndarray]:
    """A champion's interface, and its example of a raw observation."""
    try:
        stored = json.loads((folder / "interface.json").read_bytes())
        return Interface.from_json(stored), np.array(stored["example"], np.float32)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"cannot use {folder / 'interface.json'}: {error}") from error


def checker_for(interface: Interface, example: np.ndarray) -> Checker:
    """With no task at hand, programs are tried on one step from `example` to itself."""
    info = {name: np.zeros(*kind) for name, kind in interface.info.items()}
    action = np.asarray(interface.actions.from_policy(interface.actions.zero()))  # type: ignore[arg-type]
    step = Transition(example, action, example, np.int32(0), np.float32(0), np.False_, info)
    return Checker(interface, jax.tree.map(lambda x: np.asarray(x)[None, None], step), np.ones((1, 1), bool))


def check_aids(folder: Path, design: Design, interface: Interface) -> None:
    """Refuse a champion's novelty bonus or relay where they cannot run."""
    novelty = design.exploration.novelty
    if novelty and max(novelty.coordinates) >= interface.size:
        raise UserError(f"the novelty bonus of {folder} reads beyond this task's observation of {interface.size}")
    if not has_source(folder, design):
        raise UserError(f"{folder} lacks the source policy of its relay, which belongs under `sources`")
    if design.relay:
        stored, _ = read_interface(folder)
        if (stored.visible, stored.actions) != (interface.visible, interface.actions):
            raise UserError(f"the relay source of {folder} was trained on other observations or actions")


def load_policy(run_dir: str | os.PathLike[str]) -> Callable[[Any], Any]:
    """The champion's deterministic policy on its first seed: one raw observation -> one action.

    The action is an int for a discrete task, else a float32 vector within the task's bounds.
    """
    folder = champion_in(Path(run_dir).expanduser())
    design, _ = read_design(folder)
    (interface, example), program = read_interface(folder), None
    if design.observation != RAW_OBSERVATION:
        with checker_for(interface, example) as checker:
            program = checker.check(design.observation, "policy")
    actor, moments = jax.tree.map(lambda x: x[0], load_policies(folder / "policy"))

    @jax.jit
    def act(obs: jax.Array) -> jax.Array:
        mapped = observe_lanes(Bank((program,)), jax.numpy.zeros(1, int), obs[None, None], len(moments.mean))[0]
        return interface.actions.from_policy(
            design.learner.mode(actor, interface.actions, standardize(moments, mapped))[0]
        )

    def policy(obs: Any) -> Any:
        if np.shape(obs) != (interface.visible,):
            raise UserError(
                f"the policy takes one raw observation of {interface.visible} values, not shape {np.shape(obs)}"
            )
        action = np.array(act(np.asarray(obs, np.float32)))
        return int(action) if isinstance(interface.actions, Discrete) else action

    return policy


def champion_in(folder: Path) -> Path:
    for candidate in (folder, folder / FOLDER):
        if (candidate / "design.json").is_file():
            return candidate
    raise UserError(f"there is no champion in {folder}: it is neither a finished run nor a champion folder")
