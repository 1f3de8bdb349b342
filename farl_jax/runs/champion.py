"""Writes and reads a run's `champion` folder.

The folder holds the best design's programs, settings and policies, and is usable without the rest of the run.
"""

import dataclasses
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION, Design
from farl_jax.errors import UserError
from farl_jax.learners import stored_name
from farl_jax.population.policy import Policy, policy_function
from farl_jax.precision import in_32_bits
from farl_jax.programs.checker import Checker
from farl_jax.runs.champion_checks import TEXT_FILES, read_program, set_aside_if_damaged, verify_design
from farl_jax.runs.damage import REBUILD_CHAMPION, DamageError, add_checksums, reading, verify_checksum
from farl_jax.runs.entries import Entry
from farl_jax.runs.exported_programs import load_exported, save_exported
from farl_jax.runs.ledger import FORMAT, check_format
from farl_jax.runs.numpy_export import export_network
from farl_jax.runs.policies import copy_relay_source, has_relay_source, load_policies, save_policies
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Interface

FOLDER = "champion"


def write_champion(
    run: Path, entry: Entry, policy: Policy, interface: Interface, example: np.ndarray, checker: Checker
) -> None:
    """Write the `champion` folder of `run`, in place of any earlier one.

    `policy` has a leading axis of seeds. `example` is a real raw observation, which is stored so that the programs can
    be checked on it when they are loaded.
    """
    draft, design = run / f".{FOLDER}", entry.as_trained
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    (draft / "observation.py").write_text(design.observation, encoding="utf-8")
    (draft / "reward.py").write_text(design.reward, encoding="utf-8")
    settings = {
        "format": FORMAT,
        "learner": stored_name(design.learner),
        "hyperparameters": design.learner.hyperparameters(),
        "weights": design.weights,
        **design.exploration_and_relay(),
        "steps": entry.steps,
        "seeds": [lane.seed for lane in entry.lanes],
    }
    (draft / "design.json").write_text(json.dumps(settings, indent=2) + "\n")
    (draft / "interface.json").write_text(json.dumps({**dataclasses.asdict(interface), "example": example.tolist()}))
    save_policies(draft / "policy", policy)
    width = interface.visible if design.observation == RAW_OBSERVATION else checker.check(design.observation).width
    save_exported(draft, checker, interface, design.sources)
    parts, takes_raw = interface.parts(interface.visible), design.observation == RAW_OBSERVATION
    export_network(draft, design.learner, policy, interface.actions, width, parts, takes_raw)
    copy_relay_source(design, run, draft)
    add_checksums(draft, *TEXT_FILES)
    set_aside_if_damaged(run / FOLDER)
    shutil.rmtree(run / FOLDER, ignore_errors=True)
    draft.rename(run / FOLDER)


def read_design(folder: Path, needed: tuple[str, ...] = ("observation", "reward")) -> tuple[Design, dict[str, Any]]:
    """Return the champion's design and the contents of its design.json, given its folder or its run's.

    A program that is not `needed` is not read, and is left empty.
    """
    folder = find_champion_folder(folder)
    programs = {name: read_program(folder, name) if name in needed else "" for name in ("observation", "reward")}
    try:
        settings = json.loads((folder / "design.json").read_bytes())
        check_format(settings["format"], folder)
        design = Design.from_json(settings | programs)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        remedy = "" if isinstance(error, UserError) else f". {REBUILD_CHAMPION}"
        raise UserError(f"cannot use {folder / 'design.json'}: {cause}{remedy}") from error
    verify_design(folder, design, settings, needed)
    return design, settings


def read_interface(folder: Path) -> tuple[Interface, np.ndarray]:
    """Return the task interface and the example of a raw observation that a champion's folder stores."""
    verify_checksum(folder, "interface.json", REBUILD_CHAMPION)
    with reading(folder / "interface.json", REBUILD_CHAMPION):
        stored = json.loads((folder / "interface.json").read_bytes())
        return Interface.from_json(stored), np.array(stored["example"], np.float32)


def checker_for(folder: Path, interface: Interface, example: np.ndarray, sources: list[str] | None = None) -> Checker:
    """Return a checker for a champion's programs that does not need the task.

    It tries programs on one made-up transition from the observation `example` to itself. If only some programs
    will be checked, `sources` has their texts.
    """
    info = {name: np.zeros(*shape_and_dtype) for name, shape_and_dtype in interface.info.items()}
    action = np.asarray(interface.actions.from_policy(interface.actions.zero()))  # type: ignore[arg-type]
    step = Transition(example, action, example, np.int32(0), np.float32(0), np.False_, info)
    checker = Checker(interface, jax.tree.map(lambda x: np.asarray(x)[None, None], step), np.ones((1, 1), bool))
    load_exported(folder, checker, interface, sources)
    return checker


def check_novelty_and_relay(folder: Path, design: Design, interface: Interface) -> None:
    """Raise `UserError` if a champion's novelty bonus or relay cannot run on a task with this interface."""
    novelty = design.exploration.novelty
    if novelty and max(novelty.coordinates) >= interface.size:
        raise UserError(f"the novelty bonus of {folder} reads beyond this task's observation of {interface.size}")
    if not has_relay_source(folder, design):
        raise UserError(f"{folder} lacks the source policy of its relay, which belongs under `sources`")
    if design.relay:
        stored_interface, _ = read_interface(folder)
        if (stored_interface.visible, stored_interface.actions) != (interface.visible, interface.actions):
            raise UserError(f"the relay source of {folder} was trained on other observations or actions")


@in_32_bits
def load_policy(run_dir: str | os.PathLike[str]) -> Callable[[Any], Any]:
    """Load the champion's deterministic policy, as it was trained on the first seed.

    Args:
        run_dir: The folder of a finished run, or its `champion` folder.

    Returns:
        A function from one observation to one action. The observation is the raw vector, or a Gymnasium environment's
        own, such as a dict. The action is as the environment takes it: an int, an array of integers for a
        MultiDiscrete or MultiBinary space, or a float32 vector within the task's bounds. The observation program and
        normalisation are included.
    """
    folder = find_champion_folder(Path(run_dir).expanduser())
    design, _ = read_design(folder, ("observation",))
    (interface, example), program = read_interface(folder), None
    if design.observation != RAW_OBSERVATION:
        with checker_for(folder, interface, example, [design.observation]) as checker:
            program = checker.check(design.observation, "policy")
    policy = jax.tree.map(lambda x: x[0], load_policies(folder / "policy"))
    return policy_function(interface, design.learner, program, policy)


def find_champion_folder(folder: Path) -> Path:
    """Return the champion's folder, given either that folder or its run's."""
    for candidate in (folder, folder / FOLDER):
        if (candidate / "design.json").is_file():
            return candidate
    for candidate in (folder / FOLDER, folder):
        if (candidate / "interface.json").is_file():
            raise DamageError(candidate / "design.json", "it is missing", REBUILD_CHAMPION)
    raise UserError(f"there is no champion in {folder}: it is neither a finished run nor a champion folder")
