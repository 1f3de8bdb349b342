"""Implements the `check` command, which tests a task or a program without training anything."""

from typing import Any

import numpy as np
from rich.table import Table

from farl_jax.api.keys import CheckKeys, split_keys
from farl_jax.api.runtime import configure_devices, task_line
from farl_jax.console.printing import console, plain, say
from farl_jax.programs.checker import load_program
from farl_jax.programs.contract import CHECK_EPISODES, is_summed
from farl_jax.programs.program import hooks_of
from farl_jax.programs.source import read_source
from farl_jax.proposers.field_table import field_table
from farl_jax.report.formatting import format_number
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.audit import audit
from farl_jax.tasks.early_ends import probe_warning
from farl_jax.tasks.interface import Discrete
from farl_jax.tasks.loading import load_task
from farl_jax.tasks.metrics import limits_text
from farl_jax.tasks.rollouts import random_rollouts
from farl_jax.tasks.task import LoadedTask


def check(raw_keys: dict[str, Any]) -> None:
    """Check the program if one is given, and otherwise the task."""
    keys, _ = split_keys(CheckKeys, raw_keys, {})
    configure_devices(keys.physics)
    if keys.program:
        read_source(keys.program)  # Refuse a missing file before the task is loaded.
    task = load_task(keys.task, keys.access, keys.physics, goal=keys.goal, evaluator=keys.evaluator)
    if keys.program:
        _check_program(keys, keys.program, task)
    else:
        _check_task(task)


def _check_program(keys: CheckKeys, path: str, task: LoadedTask) -> None:
    """Check a program against the contract, and print its observation's width and its reward terms' ranges."""
    program, terminal = load_program(path, task), console()
    say(f"{path} passes for {keys.task} with access={keys.access}.")
    if program.width:
        terminal.print(f"observe returns {program.width} values.")
    if (hooks := hooks_of(program)).critic_width:
        terminal.print(f"observe_critic returns {hooks.critic_width} values.")
    for name in ("transform_action", "end_episode"):
        if getattr(hooks, name):
            terminal.print(f"{name} will be called.")
    if program.terms:
        table = Table("term", "summed", "min", "mean", "max", box=None)
        for name, values in program.terms.items():
            table.add_row(plain(name), "yes" if is_summed(name) else "no", *(f"{value:.4g}" for value in values))
        terminal.print(f"reward, over {CHECK_EPISODES} episodes of random actions:", table)


def _check_task(task: LoadedTask) -> None:
    """Test a task with random actions, and print its outcome, milestones, fields and any warnings."""
    definition, terminal = task.definition, console()
    probe = random_rollouts(task, 0, CHECK_EPISODES)
    warnings, actions, outcome = audit(task, probe), definition.actions, probe.outcome
    if early_ends := probe_warning(definition, probe):
        warnings.append(early_ends)
    rates = zip(definition.milestones.items(), probe.milestones.mean(axis=0), strict=True)
    lines = [
        task_line(task),
        f"goal: {definition.goal}",
        f"{'discrete' if isinstance(actions, Discrete) else 'continuous'} actions: {', '.join(actions.names)}",
        f"in {CHECK_EPISODES} random episodes of {probe.length.mean():.0f} steps (at most {definition.horizon}):",
        f"  outcome ({definition.outcome}): mean {format_number(outcome.mean())}, "
        f"from {format_number(outcome.min())} to {format_number(outcome.max())}",
        *(f"  milestone {name} ({meaning}): {rate:.0%}" for (name, meaning), rate in rates),
    ]
    for i, (name, metric) in enumerate(definition.metrics.items()):
        values = np.asarray(probe.metrics)[:, i]
        mean, limits = None if np.isnan(values).all() else float(np.nanmean(values)), limits_text(metric.limits)
        lines.append(f"  metric {name} ({metric.meaning}): {format_number(mean)}{f'; must be {limits}' * bool(limits)}")
    say("\n".join(lines))
    heading, *rows = field_table(task.interface, Episodes.from_rollouts(probe))
    table = Table(*heading, box=None)
    for row in rows:
        table.add_row(*map(plain, row))
    terminal.print(table)
    for warning in warnings:
        terminal.print(plain(f"warning: {warning}", "yellow"), soft_wrap=True)
    terminal.print(
        "The task passes: its shapes fit, its values are finite, it is deterministic, and its actions have an effect."
    )
