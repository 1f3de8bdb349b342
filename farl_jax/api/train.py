"""Implements `train`, which trains the designs that the user gives, with no search.

The designs form one wave of a `FixedDesigns` strategy, which runs through the same host loop as a search.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from farl_jax.api.early_ends import watch_early_ends
from farl_jax.api.execution import run_strategy
from farl_jax.api.initial_state import initial_state
from farl_jax.api.keys import Nested, TrainKeys, field_names, split_keys
from farl_jax.api.run import (
    announce,
    earlier_run,
    load_run_task,
    open_run,
    progress_callback,
    run_folder,
    task_settings,
)
from farl_jax.designs.design import NATIVE_REWARD, RAW_OBSERVATION, Design
from farl_jax.errors import UserError
from farl_jax.learners import LEARNERS, Learner, LearnerLike, find_learner, make_learner, stored_name
from farl_jax.learners.checking import check_learner
from farl_jax.methods.budget import Budget, Rung
from farl_jax.methods.callbacks import Callback
from farl_jax.methods.fixed import FixedDesigns
from farl_jax.methods.plan import Plan
from farl_jax.methods.setup import Setup
from farl_jax.precision import in_32_bits
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import CHECK_EPISODES
from farl_jax.programs.functions import ProgramLike, label_of
from farl_jax.programs.source import program_id, read_source
from farl_jax.proposers.builtin import BuiltinProposer
from farl_jax.proposers.checking import check_weights, require_program
from farl_jax.proposers.request import TaskDescription
from farl_jax.records import validated
from farl_jax.runs.champion import check_novelty_and_relay, find_champion_folder, read_design
from farl_jax.runs.cost import running_clock
from farl_jax.runs.entries import Candidate, Origin
from farl_jax.runs.exported_programs import load_exported
from farl_jax.runs.hypotheses import Conditions
from farl_jax.runs.policies import copy_relay_source
from farl_jax.runs.result import Result
from farl_jax.tasks.loading import PathLike, TaskLike, on_native_mujoco
from farl_jax.tasks.rollouts import random_rollouts
from farl_jax.tasks.task import LoadedTask

Labelled = tuple[str, Any]  # A program's name for messages, and its source or its function.


def train(
    *,
    task: TaskLike,
    reward: ProgramLike | Sequence[ProgramLike] | None = None,
    observation: ProgramLike | None = None,
    learner: LearnerLike | None = None,
    steps: int | None = None,
    seeds: int | None = None,
    episodes: int = 10,
    seed: int = 0,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    verbose: bool = True,
    **keys: Any,
) -> Result:
    """Train given designs with no search, and score the best on held-out episodes.

    Args:
        task: A `Task`, or anything else that `load_task` takes.
        reward: A function `reward(step)`, a program as a file or a module, or a list of those with one for each
            design. `native`, the default, is the task's own reward.
        observation: A function `observe(obs)`, a program, or `raw`. By default it is a reward program's own
            `observe`, or else the raw observation.
        learner: A learner's name, class or object. The default is PPO.
        steps: The environment steps for which each lane trains. The default is 100,000.
        seeds: The number of lanes for each design. The default is 1.
        episodes: The number of episodes for each lane's score, and again for the held-out outcome.
        seed: The run's seed.
        out: The run's folder. If it holds a run, that run is resumed. By default it is a new folder under `outputs`.
        callbacks: Objects that receive the run's progress.
        verbose: If true, the call behaves like the command: it prints its progress, and calls `configure_jax`. If
            false, it prints nothing and leaves JAX's configuration as it is.
        **keys: The command's other keys: `design`, `init`, `weights`, `access`, `physics`, `goal`, `evaluator`,
            `tensorboard`, `wandb` and `batching`, and hyperparameters as `**{"learner.gamma": 0.99}`.

    Returns:
        The best design, its outcome on held-out episodes, and a row for each design in the order given.

    Raises:
        UserError: If the input has a mistake, or every design failed in training.
    """
    arguments = {"task": task, "reward": reward, "observation": observation, "learner": learner, "steps": steps}
    arguments |= {"seeds": seeds, "episodes": episodes, "seed": seed, "out": out}
    return train_from_keys(arguments | keys, callbacks, verbose)


@in_32_bits
def train_from_keys(raw_keys: Mapping[str, Any], callbacks: Sequence[Callback] = (), verbose: bool = True) -> Result:
    """Train from the keys of the `train` command."""
    with progress_callback(callbacks, verbose, raw_keys.get("physics")) as callback:
        result = _run(raw_keys, callback, verbose)
    if result.champion is None:
        faults = ", ".join(sorted({row["status"] for row in result.designs}))
        raise UserError(f"every design failed in training ({faults}); see {result.out / 'result.json'}")
    return result


def _run(raw_keys: Mapping[str, Any], callback: Callback, verbose: bool) -> Result:
    """Build and check the designs that the keys describe, open the run, and train them as one wave."""
    keys, nested = train_keys(raw_keys)
    earlier = earlier_run(keys.out)
    task = load_run_task(keys, earlier)
    base_design, keys = _with_design(dataclasses.replace(keys, design=keys.design or keys.init), raw_keys)
    learner, (rewards, observation) = _learner(keys, base_design, nested["learner"]), _programs(keys, base_design)
    if base_design:
        check_novelty_and_relay(
            champion_folder := find_champion_folder(Path(str(keys.design)).expanduser()), base_design, task.interface
        )
    with running_clock(earlier.clock) as clock:
        sizes = f"{len(rewards)} designs x {keys.seeds} seeds x {keys.steps:,} steps"
        announce(callback, task, f"no proposer | budget {sizes}")
        callback.on_status("checking the programs")
        probe = random_rollouts(on_native_mujoco(task), keys.seed, CHECK_EPISODES)
        callback = watch_early_ends(task.definition, probe, callback, verbose)
        with Checker.from_probe(task.interface, probe) as checker:
            checker.stored |= earlier.programs
            if base_design:
                checker.stored |= base_design.sources
                load_exported(champion_folder, checker, task.interface)
            designs = _designs(keys, task, rewards, observation, learner, checker)
            if base_design:
                designs = [
                    dataclasses.replace(d, exploration=base_design.exploration, relay=base_design.relay)
                    for d in designs
                ]
            settings, initial = _settings(keys, task, designs), None
            if keys.init:
                initial, settings["init"] = initial_state(Path(keys.init).expanduser(), task, designs, callback)
            budget = Budget(
                len(designs) * keys.seeds * keys.steps, (Rung(keys.steps),), held_out_episodes=keys.episodes
            )
            conditions = Conditions(task.digest, task.interface.access, task.physics)
            setup = Setup(TaskDescription.of(task), probe, budget, (learner,), keys.seed, checker, conditions)
            labels = [label for label, _ in rewards]
            candidates = [Candidate(d, Origin("given", (), label)) for d, label in zip(designs, labels, strict=True)]
            strategy = FixedDesigns(setup, Plan(keys.steps, setup.seeds(keys.seeds), keys.episodes, candidates))
            with open_run(run_folder(keys.out, task), settings, task, setup, callback) as ledger:
                if base_design:
                    copy_relay_source(base_design, champion_folder, ledger.folder)
                return run_strategy(keys, task, ledger, strategy, lambda _: BuiltinProposer(), clock, callback, initial)


def _settings(keys: TrainKeys, task: LoadedTask, designs: list[Design]) -> dict[str, Any]:
    """Return the settings that the run stores, and that a resumed training must match."""
    learner = designs[0].learner
    return {
        "method": "train",
        **task_settings(keys, task),
        "reward": [program_id(design.reward) for design in designs],
        "observation": [program_id(design.observation) for design in designs],
        "learner": {"name": stored_name(learner), **learner.hyperparameters()},
        **{name: getattr(keys, name) for name in ("weights", "steps", "seeds", "episodes")},
        **designs[0].exploration_and_relay(),
    }


def train_keys(raw_keys: Mapping[str, Any]) -> tuple[TrainKeys, Nested]:
    """Check the keys of the `train` command, and return them with the `learner.KEY` values set apart."""
    return split_keys(TrainKeys, raw_keys, {"learner": field_names(*LEARNERS.values())})


def _with_design(keys: TrainKeys, raw_keys: Mapping[str, Any]) -> tuple[Design | None, TrainKeys]:
    """Return the design that `design=DIR` names (or None), and the keys with its defaults filled in.

    The design supplies `steps` and `seeds` where the user gave none, and its weights unless the user gave a reward.
    """
    if keys.design is None:
        return None, keys
    design, stored = read_design(Path(keys.design).expanduser())
    design_defaults = {"steps": stored.get("steps", keys.steps), "seeds": len(stored.get("seeds", [0]))}
    changes = {name: value for name, value in design_defaults.items() if raw_keys.get(name) is None}
    weights = ({} if keys.reward else design.weights) | keys.weights
    return design, validated(TrainKeys, vars(keys) | changes | {"weights": weights})


def _learner(keys: TrainKeys, base_design: Design | None, changes: dict[str, Any]) -> Learner:
    """Return the learner. A design from `design=DIR` keeps its hyperparameters, unless another learner is chosen."""
    if base_design and (keys.learner is None or find_learner(keys.learner) is type(base_design.learner)):
        return make_learner(base_design.learner, changes)
    return make_learner(keys.learner or "ppo", changes)


def _programs(keys: TrainKeys, base_design: Design | None) -> tuple[list[Labelled], Labelled | None]:
    """Read the rewards and the observation program, if any. A design from `design=DIR` supplies the missing ones."""

    def read(program: Any, builtin: dict[str, str]) -> Labelled:
        return label_of(program), (builtin.get(program) or read_source(program)) if isinstance(
            program, str
        ) else program

    rewards = [read(reward, {"native": NATIVE_REWARD}) for reward in keys.reward]
    observation = None if keys.observation is None else read(keys.observation, {"raw": RAW_OBSERVATION})
    if base_design:
        rewards = rewards or [(f"{keys.design}, reward.py", base_design.reward)]
        observation = observation or (f"{keys.design}, observation.py", base_design.observation)
    return rewards or [("native", NATIVE_REWARD)], observation


def _designs(
    keys: TrainKeys,
    task: LoadedTask,
    rewards: list[Labelled],
    observation: Labelled | None,
    learner: Learner,
    checker: Checker,
) -> list[Design]:
    """Check the programs, and return one design for each reward.

    Without an `observation`, a design uses its reward program's own `observe`, or else the raw observation.
    """
    observation_source = observation and checker.source_of(observation[1], "observe")
    if observation and observation_source != RAW_OBSERVATION:
        require_program(checker, str(observation_source), "observe", observation[0])
    sources = [(label, checker.source_of(program_or_source, "reward")) for label, program_or_source in rewards]
    programs = [
        checker.check(source, "control")
        if source == NATIVE_REWARD
        else require_program(checker, source, "reward", label)
        for label, source in sources
    ]
    check_weights(keys.weights, programs)
    designs = [
        Design(
            observation_source or (program.source if program.width else RAW_OBSERVATION),
            program.source,
            learner,
            {name: weight for name, weight in keys.weights.items() if name in program.terms},
        )
        for program in programs
    ]
    for source in {design.observation for design in designs}:
        features = task.interface.visible if source == RAW_OBSERVATION else checker.check(source).width
        check_learner(learner, task.interface.actions, features)
    return designs
