"""The `train` command."""

import dataclasses
from pathlib import Path
from typing import Any

from farl_jax.cli.display import Display
from farl_jax.cli.run import (
    Ending,
    conclude,
    earlier_run,
    engine_settings,
    on_native,
    opened,
    publish,
    run_folder,
    task_for,
    task_settings,
)
from farl_jax.cli.runtime import set_up_jax
from farl_jax.cli.settings import Nested, TrainKeys, field_names, split_keys
from farl_jax.errors import UserError
from farl_jax.learners import LEARNERS, Learner, check_actions, make_learner
from farl_jax.methods.given import Given
from farl_jax.methods.loop import HostLoop
from farl_jax.methods.plan import Plan, lane_seeds
from farl_jax.population.design import NATIVE_REWARD, RAW_OBSERVATION, Design
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import CHECK_EPISODES
from farl_jax.programs.source import program_id, read_source
from farl_jax.proposers.checking import check_weights, require
from farl_jax.records import validated
from farl_jax.runs.champion import champion_in, check_aids, read_design
from farl_jax.runs.cost import running_clock
from farl_jax.runs.entries import Candidate, Origin
from farl_jax.runs.policies import copy_source
from farl_jax.runs.result import Result
from farl_jax.tasks.rollouts import random_rollouts


def train(**given: Any) -> Result:
    """Train given designs with no search, and return the best with its held-out outcome.

    The keyword arguments are the command's keys: `task`, `reward`, `observation`, `learner`, `weights` or
    `design`, and `steps`, `seeds`, `episodes`, `access`, `physics`, `goal`, `evaluator`, `seed`, `out`,
    `tensorboard` and `batching`. Hyperparameters go as `**{"learner.gamma": 0.99}`.
    """
    set_up_jax(given.get("physics"))
    keys, nested = train_keys(given)
    earlier = earlier_run(keys.out)
    task = task_for(keys, earlier)
    base, keys = _with_design(keys, given)
    learner = _learner(keys, base, nested["learner"])
    check_actions(learner.name, task.interface.actions)
    if base:
        check_aids(champion_folder := champion_in(Path(str(keys.design)).expanduser()), base, task.interface)
    rewards = [(path, NATIVE_REWARD if path == "native" else read_source(path)) for path in keys.reward]
    observation = keys.observation and (RAW_OBSERVATION if keys.observation == "raw" else read_source(keys.observation))
    if base:
        rewards, observation = (
            rewards or [(f"{keys.design}, reward.py", base.reward)],
            observation or base.observation,
        )
    rewards = rewards or [("native", NATIVE_REWARD)]

    with running_clock(earlier.clock) as clock, Display(task) as display:
        display.header(f"no proposer | budget {len(rewards)} designs x {keys.seeds} seeds x {keys.steps:,} steps")
        display.activity("checking the programs")
        probe = random_rollouts(on_native(keys, task), keys.seed, CHECK_EPISODES)
        with Checker.on(task.interface, probe) as checker:
            designs = _designs(keys, rewards, observation, learner, checker)
            if base:
                designs = [dataclasses.replace(d, exploration=base.exploration, relay=base.relay) for d in designs]
            settings = {
                "method": "train",
                **task_settings(keys, task),
                "reward": [program_id(design.reward) for design in designs],
                "observation": [program_id(design.observation) for design in designs],
                "learner": {"name": learner.name, **dataclasses.asdict(learner)},
                **{name: getattr(keys, name) for name in ("weights", "steps", "seeds", "episodes")},
                **designs[0].aids(),
            }
            candidates = [
                Candidate(d, Origin("given", (), path)) for d, (path, _) in zip(designs, rewards, strict=True)
            ]
            with opened(run_folder(keys.out, task), settings, task, probe) as ledger:
                display.opened(ledger)
                if base:
                    copy_source(base, champion_folder, ledger.folder)
                engine = engine_settings(keys, task, [(len(designs) * keys.seeds, learner)])
                loop = HostLoop(task, ledger, checker, clock, display, keys.seed, engine, lambda: publish(keys, ledger))
                method = Given(Plan(keys.steps, lane_seeds(keys.seed, keys.seeds), keys.episodes, candidates))
                ending = Ending(loop.run(method), method.champion(ledger), keys.episodes, probe.steps.obs[0, 0])
                result = conclude(keys, loop, display, ending)
    if result.champion is None:
        faults = ", ".join(sorted({row["status"] for row in result.designs}))
        raise UserError(f"every design failed in training ({faults}); see {result.out / 'result.json'}")
    return result


def train_keys(given: dict[str, Any]) -> tuple[TrainKeys, Nested]:
    return split_keys(TrainKeys, given, {"learner": field_names(*LEARNERS.values())})


def _with_design(keys: TrainKeys, given: dict[str, Any]) -> tuple[Design | None, TrainKeys]:
    """The design that `design=DIR` names, and the keys with its values wherever the user gave none."""
    if keys.design is None:
        return None, keys
    design, stored = read_design(Path(keys.design).expanduser())
    own = {"steps": stored.get("steps", keys.steps), "seeds": len(stored.get("seeds", [0]))}
    changes = {name: value for name, value in own.items() if given.get(name) is None}
    weights = ({} if keys.reward else design.weights) | keys.weights
    return design, validated(TrainKeys, vars(keys) | changes | {"weights": weights})


def _learner(keys: TrainKeys, base: Design | None, changes: dict[str, Any]) -> Learner:
    if base and keys.learner in (None, base.learner.name):
        return make_learner(base.learner.name, dataclasses.asdict(base.learner) | changes)
    return make_learner(keys.learner or "ppo", changes)


def _designs(
    keys: TrainKeys,
    rewards: list[tuple[str, str]],
    observation: str | None,
    learner: Learner,
    checker: Checker,
) -> list[Design]:
    """Without an `observation`, a reward file that also defines `observe` supplies its own."""
    if observation not in (None, RAW_OBSERVATION):
        require(checker, str(observation), "observe", keys.observation or f"{keys.design}, observation.py")
    programs = [
        checker.check(source, "control") if source == NATIVE_REWARD else require(checker, source, "reward", path)
        for path, source in rewards
    ]
    check_weights(keys.weights, programs)
    return [
        Design(
            observation or (program.source if program.width else RAW_OBSERVATION),
            program.source,
            learner,
            {name: weight for name, weight in keys.weights.items() if name in program.terms},
        )
        for program in programs
    ]
