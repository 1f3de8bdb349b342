"""Writes and reads a run's `champion` folder.

The folder holds the best design's programs, settings and policies, and is usable without the rest of the run.
"""

import contextlib
import dataclasses
import json
import os
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION, Design
from farl_jax.errors import UserError
from farl_jax.learners import stored_name
from farl_jax.population.policy import Actor, Policy, TrainedPolicy
from farl_jax.precision import in_32_bits
from farl_jax.programs.checker import Checker
from farl_jax.runs.champion_checks import TEXT_FILES, read_program, set_aside_if_damaged, verify_design
from farl_jax.runs.damage import REBUILD_CHAMPION, DamageError, add_checksums, reading, verify_checksum
from farl_jax.runs.entries import Entry
from farl_jax.runs.exported_programs import load_exported, save_exported
from farl_jax.runs.learner_states import copy_learner_state
from farl_jax.runs.ledger import FORMAT, check_format
from farl_jax.runs.numpy_export import export_network
from farl_jax.runs.onnx_export import export_onnx
from farl_jax.runs.policies import copy_relay_source, has_relay_source, load_policies, save_policies
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Box, Interface

FOLDER = "champion"
LEADER = "leader"  # While a search runs, this folder holds its best design so far, in the same form.


def delivered_seed(run: Path, entry: Entry) -> int:
    """Return the index of the seed whose policy the run delivers, which is the best on the selection episodes.

    If the run already has this champion from a release that always delivered the first seed, it stays the first.
    """
    return 0 if _is_from_earlier_release(run, entry) else entry.best_lane


def _is_from_earlier_release(run: Path, entry: Entry) -> bool:
    """Tell whether the run's folder has this champion, with no record of a chosen seed."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads((run / FOLDER / "design.json").read_bytes())
        same = (stored["steps"], stored["seeds"]) == (entry.steps, [lane.seed for lane in entry.lanes])
        return same and "policy" not in stored
    return False


def write_champion(
    run: Path,
    entry: Entry,
    policy: Policy,
    interface: Interface,
    examples: np.ndarray,
    checker: Checker,
    name: str = FOLDER,
) -> None:
    """Write the `champion` folder of `run`, in place of any earlier one.

    `policy` has a leading axis of seeds. `examples` are consecutive real raw observations. The first is stored, so that
    the programs can be checked on it when they are loaded. With the `name` `LEADER`, that folder is written instead,
    without the ONNX file, which is slow to export.
    """
    draft, design, seed, example = run / f".{name}", entry.as_trained, delivered_seed(run, entry), examples[0]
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
    } | ({"policy": seed} if not _is_from_earlier_release(run, entry) else {})
    (draft / "design.json").write_text(json.dumps(settings, indent=2) + "\n")
    (draft / "interface.json").write_text(json.dumps({**dataclasses.asdict(interface), "example": example.tolist()}))
    save_policies(draft / "policy", policy)
    width = interface.visible if design.observation == RAW_OBSERVATION else checker.check(design.observation).width
    save_exported(draft, checker, interface, design.sources)
    parts, takes_raw = interface.parts(interface.visible), design.observation == RAW_OBSERVATION
    export_network(draft, design.learner, policy, interface.actions, width, parts, takes_raw, seed)
    source = design.observation
    program = checker.definitions.get(source) if source in checker.exported else source
    if name == FOLDER:
        export_onnx(draft, interface, design.learner, program, jax.tree.map(lambda x: x[seed], policy), examples)
    copy_learner_state(run, entry.lanes, seed, draft)
    copy_relay_source(design, run, draft)
    add_checksums(draft, *TEXT_FILES)
    if name == FOLDER:
        set_aside_if_damaged(run / FOLDER)
    for replaced in {name, LEADER}:
        shutil.rmtree(run / replaced, ignore_errors=True)
    draft.rename(run / name)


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
def load_policy(run_dir: str | os.PathLike[str], seed: int | None = None) -> TrainedPolicy:
    """Load the champion's deterministic policy.

    Args:
        run_dir: The folder of a run, or its `champion` folder. A search that has no champion yet gives its leader.
        seed: Which seed's policy to load, as an index from 0 into `outcome.seeds`. The default is the one that did best
            on the selection episodes, or the first for a run that does not record that.

    Returns:
        A callable from an observation to an action. The observation is the raw vector, or a Gymnasium environment's
        own, such as a dict. The action is as the environment takes it: an int, an array of integers for a
        MultiDiscrete or MultiBinary space, or a float32 vector within the task's bounds. The observation program and
        normalisation are included.
    """
    return TrainedPolicy(load_actor(find_champion_folder(Path(run_dir).expanduser()), seed)[0])


def load_actor(folder: Path, seed: int | None = None) -> tuple[Actor, int]:
    """Return a champion's whole policy on one seed, by default the delivered one, and that seed's index."""
    design, settings = read_design(folder, ("observation",))
    policy, seed = seed_policy(folder, settings, seed)
    (interface, example), program = read_interface(folder), None
    if design.observation != RAW_OBSERVATION:
        with checker_for(folder, interface, example, [design.observation]) as checker:
            program = checker.check(design.observation, "policy")
    return Actor.of(interface, design.learner, program, policy), seed


def seed_policy(folder: Path, settings: dict[str, Any], seed: int | None = None) -> tuple[Policy, int]:
    """Return the parameters of one of a champion's seeds, and its index. `settings` is its design.json."""
    policies, index = load_policies(folder / "policy"), settings.get("policy", 0) if seed is None else seed
    if not isinstance(index, int | np.integer) or not 0 <= index < len(policies.obs_statistics.mean):
        count = len(policies.obs_statistics.mean)
        raise UserError(f"the champion has {count} seeds, which are counted from 0, so there is no seed {index!r}")
    return jax.tree.map(lambda x: x[index], policies), int(index)


def require_same_inputs(folder: Path, stored: Interface, given: Interface) -> None:
    """Raise `UserError` unless a task has the observation and the actions with which a champion was trained."""

    def described(interface: Interface) -> str:
        kind = "continuous" if isinstance(interface.actions, Box) else "discrete"
        return f"{interface.visible} observed values and {interface.actions.size} {kind} actions"

    if described(stored) != described(given):
        raise UserError(f"the policy in {folder} has {described(stored)}, and this task has {described(given)}")
    places = {field.name: field.index for field in given.fields}
    for field in stored.fields:
        if not field.reward_only and places.get(field.name, field.index) != field.index:
            raise UserError(f"this task has the field {field.name!r} elsewhere than the policy in {folder} reads it")


def find_champion_folder(folder: Path) -> Path:
    """Return the champion's folder, given either that folder or its run's. Without one, it is the leader's."""
    for candidate in (folder, folder / FOLDER):
        if (candidate / "design.json").is_file():
            return candidate
    for candidate in (folder / FOLDER, folder):
        if (candidate / "interface.json").is_file():
            raise DamageError(candidate / "design.json", "it is missing", REBUILD_CHAMPION)
    if (folder / LEADER / "design.json").is_file():
        return folder / LEADER
    raise UserError(
        f"there is no champion in {folder}: it is neither a champion folder nor a run that has finished a wave"
    )
