"""`train`: trains given designs, with no search."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from farl_jax.api.keys import Nested, TrainKeys, field_names, split_keys
from farl_jax.api.run import (
    announce,
    earlier_run,
    open_run,
    reporting_to,
    run_folder,
    run_strategy,
    task_for,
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
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import CHECK_EPISODES
from farl_jax.programs.functions import ProgramLike, label_of
from farl_jax.programs.source import program_id, read_source
from farl_jax.proposers.builtin import BuiltinProposer
from farl_jax.proposers.checking import check_weights, require
from farl_jax.proposers.request import TaskDescription
from farl_jax.records import validated
from farl_jax.runs.champion import champion_in, check_aids, read_design
from farl_jax.runs.cost import running_clock
from farl_jax.runs.entries import Candidate, Origin
from farl_jax.runs.exported import load_exported
from farl_jax.runs.hypotheses import Conditions
from farl_jax.runs.policies import copy_source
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
        **keys: The command's other keys: `design`, `weights`, `access`, `physics`, `goal`, `evaluator`, `tensorboard`
            and `batching`, and hyperparameters as `**{"learner.gamma": 0.99}`.

    Returns:
        The best design, its outcome on held-out episodes, and a row for each design in the order given.

    Raises:
        UserError: If the input has a mistake, or every design failed in training.
    """
    named = {"task": task, "reward": reward, "observation": observation, "learner": learner, "steps": steps}
    named |= {"seeds": seeds, "episodes": episodes, "seed": seed, "out": out}
    return train_from_keys(named | keys, callbacks, verbose)


def train_from_keys(given: Mapping[str, Any], callbacks: Sequence[Callback] = (), verbose: bool = True) -> Result:
    """Train from the keys of the `train` command."""
    with reporting_to(callbacks, verbose, given.get("physics")) as callback:
        result = _run(given, callback)
    if result.champion is None:
        faults = ", ".join(sorted({row["status"] for row in result.designs}))
        raise UserError(f"every design failed in training ({faults}); see {result.out / 'result.json'}")
    return result


def _run(given: Mapping[str, Any], callback: Callback) -> Result:
    keys, nested = train_keys(given)
    earlier = earlier_run(keys.out)
    task = task_for(keys, earlier)
    base, keys = _with_design(keys, given)
    learner, (rewards, observation) = _learner(keys, base, nested["learner"]), _programs(keys, base)
    if base:
        check_aids(champion_folder := champion_in(Path(str(keys.design)).expanduser()), base, task.interface)
    with running_clock(earlier.clock) as clock:
        sizes = f"{len(rewards)} designs x {keys.seeds} seeds x {keys.steps:,} steps"
        announce(callback, task, f"no proposer | budget {sizes}")
        callback.on_status("checking the programs")
        probe = random_rollouts(on_native_mujoco(task), keys.seed, CHECK_EPISODES)
        with Checker.on(task.interface, probe) as checker:
            if base:
                load_exported(champion_folder, checker, task.interface)
            designs = _designs(keys, task, rewards, observation, learner, checker)
            if base:
                designs = [dataclasses.replace(d, exploration=base.exploration, relay=base.relay) for d in designs]
            budget = Budget(
                len(designs) * keys.seeds * keys.steps, (Rung(keys.steps),), held_out_episodes=keys.episodes
            )
            conditions = Conditions(task.digest, task.interface.access, task.physics)
            setup = Setup(TaskDescription.of(task), probe, budget, (learner,), keys.seed, checker, conditions)
            labels = [label for label, _ in rewards]
            candidates = [Candidate(d, Origin("given", (), label)) for d, label in zip(designs, labels, strict=True)]
            strategy = FixedDesigns(setup, Plan(keys.steps, setup.seeds(keys.seeds), keys.episodes, candidates))
            with open_run(run_folder(keys.out, task), _settings(keys, task, designs), task, setup, callback) as ledger:
                if base:
                    copy_source(base, champion_folder, ledger.folder)
                return run_strategy(keys, task, ledger, strategy, BuiltinProposer(), clock, callback)


def _settings(keys: TrainKeys, task: LoadedTask, designs: list[Design]) -> dict[str, Any]:
    learner = designs[0].learner
    return {
        "method": "train",
        **task_settings(keys, task),
        "reward": [program_id(design.reward) for design in designs],
        "observation": [program_id(design.observation) for design in designs],
        "learner": {"name": stored_name(learner), **learner.hyperparameters()},
        **{name: getattr(keys, name) for name in ("weights", "steps", "seeds", "episodes")},
        **designs[0].aids(),
    }


def train_keys(given: Mapping[str, Any]) -> tuple[TrainKeys, Nested]:
    return split_keys(TrainKeys, given, {"learner": field_names(*LEARNERS.values())})


def _with_design(keys: TrainKeys, given: Mapping[str, Any]) -> tuple[Design | None, TrainKeys]:
    """The design that `design=DIR` names, and the keys with its values wherever the user gave none."""
    if keys.design is None:
        return None, keys
    design, stored = read_design(Path(keys.design).expanduser())
    own = {"steps": stored.get("steps", keys.steps), "seeds": len(stored.get("seeds", [0]))}
    changes = {name: value for name, value in own.items() if given.get(name) is None}
    weights = ({} if keys.reward else design.weights) | keys.weights
    return design, validated(TrainKeys, vars(keys) | changes | {"weights": weights})


def _learner(keys: TrainKeys, base: Design | None, changes: dict[str, Any]) -> Learner:
    """Return the learner. A given design keeps its hyperparameters, unless the user chose another learner."""
    if base and (keys.learner is None or find_learner(keys.learner) is type(base.learner)):
        return make_learner(base.learner, changes)
    return make_learner(keys.learner or "ppo", changes)


def _programs(keys: TrainKeys, base: Design | None) -> tuple[list[Labelled], Labelled | None]:
    """Read the rewards, and the observation program if one is given. A given design supplies those that are not."""

    def read(given: Any, builtin: dict[str, str]) -> Labelled:
        return label_of(given), (builtin.get(given) or read_source(given)) if isinstance(given, str) else given

    rewards = [read(reward, {"native": NATIVE_REWARD}) for reward in keys.reward]
    observation = None if keys.observation is None else read(keys.observation, {"raw": RAW_OBSERVATION})
    if base:
        rewards = rewards or [(f"{keys.design}, reward.py", base.reward)]
        observation = observation or (f"{keys.design}, observation.py", base.observation)
    return rewards or [("native", NATIVE_REWARD)], observation


def _designs(
    keys: TrainKeys,
    task: LoadedTask,
    rewards: list[Labelled],
    observation: Labelled | None,
    learner: Learner,
    checker: Checker,
) -> list[Design]:
    """Check the programs and return a design for each reward. Without an `observation`, a reward's own is used."""
    observer = observation and checker.source_of(observation[1], "observe")
    if observation and observer != RAW_OBSERVATION:
        require(checker, str(observer), "observe", observation[0])
    sources = [(label, checker.source_of(given, "reward")) for label, given in rewards]
    programs = [
        checker.check(source, "control") if source == NATIVE_REWARD else require(checker, source, "reward", label)
        for label, source in sources
    ]
    check_weights(keys.weights, programs)
    designs = [
        Design(
            observer or (program.source if program.width else RAW_OBSERVATION),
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
