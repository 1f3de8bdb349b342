"""The `check` command."""

from typing import Any

from rich.table import Table

from farl_jax.api.keys import CheckKeys, split_keys
from farl_jax.api.runtime import configure_devices, task_line
from farl_jax.console.printing import console, plain, say
from farl_jax.programs.checker import load_program
from farl_jax.programs.contract import CHECK_EPISODES, is_summed
from farl_jax.programs.source import read_source
from farl_jax.proposers.prompting import field_table
from farl_jax.report.figures import figure
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.audit import audit
from farl_jax.tasks.interface import Discrete
from farl_jax.tasks.loading import load_task
from farl_jax.tasks.rollouts import random_rollouts
from farl_jax.tasks.task import LoadedTask


def check(given: dict[str, Any]) -> None:
    keys, _ = split_keys(CheckKeys, given, {})
    configure_devices(keys.physics)
    if keys.program:
        read_source(keys.program)  # a missing file is refused before the task loads
    task = load_task(keys.task, keys.access, keys.physics, goal=keys.goal, evaluator=keys.evaluator)
    if keys.program:
        _check_program(keys, keys.program, task)
    else:
        _check_task(task)


def _check_program(keys: CheckKeys, path: str, task: LoadedTask) -> None:
    program, out = load_program(path, task), console()
    say(f"{path} passes for {keys.task} with access={keys.access}.")
    if program.width:
        out.print(f"observe returns {program.width} values.")
    if program.terms:
        table = Table("term", "summed", "min", "mean", "max", box=None)
        for name, values in program.terms.items():
            table.add_row(plain(name), "yes" if is_summed(name) else "no", *(f"{value:.4g}" for value in values))
        out.print(f"reward, over {CHECK_EPISODES} episodes of random actions:", table)


def _check_task(task: LoadedTask) -> None:
    stated, out = task.definition, console()
    probe = random_rollouts(task, 0, CHECK_EPISODES)
    warnings, actions, outcome = audit(task, probe), stated.actions, probe.outcome
    rates = zip(stated.milestones.items(), probe.milestones.mean(axis=0), strict=True)
    lines = [
        task_line(task),
        f"goal: {stated.goal}",
        f"{'discrete' if isinstance(actions, Discrete) else 'continuous'} actions: {', '.join(actions.names)}",
        f"in {CHECK_EPISODES} random episodes of {probe.length.mean():.0f} steps (at most {stated.horizon}):",
        f"  outcome ({stated.outcome}): mean {figure(outcome.mean())}, "
        f"from {figure(outcome.min())} to {figure(outcome.max())}",
        *(f"  milestone {name} ({meaning}): {rate:.0%}" for (name, meaning), rate in rates),
    ]
    say("\n".join(lines))
    heading, *rows = field_table(task.interface, Episodes.public(probe))
    table = Table(*heading, box=None)
    for row in rows:
        table.add_row(*map(plain, row))
    out.print(table)
    for warning in warnings:
        out.print(plain(f"warning: {warning}", "yellow"), soft_wrap=True)
    out.print("The task passes: its shapes fit, its values are finite, it repeats, and its actions have an effect.")
