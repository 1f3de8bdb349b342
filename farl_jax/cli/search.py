"""The `search` command."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Any

from farl_jax.cli.display import Display
from farl_jax.cli.run import Ending, conclude, earlier_run, opened, task_for, task_settings
from farl_jax.cli.settings import (
    SearchKeys,
    automatic_budget,
    budget_learner,
    field_names,
    load_budget,
    load_mechanisms,
    permitted_learners,
    split_keys,
)
from farl_jax.errors import RunError, UserError
from farl_jax.learners import Learner
from farl_jax.methods.farl.inheritance import Inheritance, read_inheritance
from farl_jax.methods.farl.method import Farl
from farl_jax.methods.farl.sensing import explorer, sense
from farl_jax.methods.farl.turn import Setup
from farl_jax.methods.loop import HostLoop
from farl_jax.methods.plan import Budget, lane_seeds
from farl_jax.population.design import RAW_OBSERVATION, Design, Lane
from farl_jax.programs.checker import Checker
from farl_jax.programs.source import program_id, read_source
from farl_jax.proposers.builtin import BuiltinProposer
from farl_jax.proposers.builtin.hints import hinted_fields
from farl_jax.proposers.checking import require
from farl_jax.proposers.claude import ClaudeProposer
from farl_jax.proposers.claude_client import ClaudeSettings
from farl_jax.proposers.request import Brief, Evidence
from farl_jax.records import validated
from farl_jax.runs.cost import running_clock
from farl_jax.runs.entries import Episodes
from farl_jax.runs.hypotheses import Conditions
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.result import Result
from farl_jax.tasks.interface import Discrete
from farl_jax.tasks.rollouts import random_rollouts


def search(**given: Any) -> Result:
    """Search for a design that solves `task`, and return the champion with its held-out outcome.

    The keyword arguments are the command's keys: `task`, `method`, `llm`, `budget`, `access`, `physics`,
    `goal`, `evaluator`, `seed`, `out`, `start`, `learners`, `hint` and `memory`. Dotted ones go as
    `**{"budget.steps": 5e6}`.
    """
    keys, nested = split_keys(SearchKeys, given, {"budget": field_names(Budget), "llm": field_names(ClaudeSettings)})
    earlier, mechanisms = earlier_run(keys), load_mechanisms(keys.method)
    stored_budget = earlier.settings.get("budget", {}).get("name", automatic_budget())
    budget_name = stored_budget if keys.budget == "auto" else keys.budget
    sources, task = {path: read_source(path) for path in keys.start}, task_for(keys, earlier.settings)
    budget, llm = load_budget(budget_name, nested["budget"], task.interface), _llm_settings(keys, nested["llm"])
    learners, brief = permitted_learners(keys, budget, mechanisms, task.interface.actions), Brief.of(task, keys.hint)
    # The first wave stores what is inherited, so a resumed run does not need the other folder.
    inherits = keys.memory is not None and not earlier.waves
    inheritance = read_inheritance(Path(str(keys.memory)).expanduser(), keys.access) if inherits else Inheritance()
    settings = {
        "method": keys.method,
        **task_settings(keys, task),
        "llm": keys.llm,
        "llm_settings": dataclasses.asdict(llm) if llm else {},
        "budget": {"name": budget_name, **dataclasses.asdict(budget)},
        "learners": {learner.name: dataclasses.asdict(learner) for learner in learners},
        "start": [program_id(source) for source in sources.values()],
        "hint": keys.hint,
        "memory": keys.memory,
    }
    proposer = f"anthropic ({llm.model}, up to ${llm.max_usd:g})" if llm else "builtin (no LLM)"
    with running_clock(earlier.clock) as clock, Display(task) as display:
        display.header(f"proposer {proposer} | budget {budget_name} ({budget.steps:,} training steps)")
        if keys.hint and not llm and not hinted_fields(brief):
            fields = ", ".join(field.name for field in task.interface.fields)
            display.warn(f"the built-in proposer takes only field names from a hint, and this has none of: {fields}")
        display.activity("probing the task with random actions")
        probe = random_rollouts(task, keys.seed, budget.probe_episodes)
        with Checker.on(task.interface, probe) as checker:
            conditions = Conditions(task.digest, keys.access, task.physics)
            starts = _starts(sources, checker, learners[0])
            setup = Setup(
                brief, conditions, probe, budget, learners, keys.seed, checker, mechanisms, *starts, inheritance
            )
            if (first_wave := setup.ladder.cost(0)) > budget.steps:
                raise UserError(
                    f"budget.steps={budget.steps:,} is less than the first wave's {first_wave:,}; "
                    "raise it, or choose a smaller budget such as budget=smoke"
                )
            with opened(keys, task, settings, probe) as ledger:
                display.opened(ledger)
                loop = HostLoop(task, ledger, checker, clock, display, keys.seed)
                if not ledger.waves():
                    _sense(setup, loop)
                method = Farl(setup, ClaudeProposer(llm, ledger) if llm else BuiltinProposer(), display.activity)
                stopped = loop.run(method, budget.minutes)
                result = conclude(keys, loop, display, Ending(stopped, budget.held_out_episodes, probe.steps.obs[0, 0]))
                if result.champion is None:
                    raise RunError(f"the search stopped ({stopped}) with no design that trained. {_causes(ledger)}")
                return result


def _llm_settings(keys: SearchKeys, given: dict[str, Any]) -> ClaudeSettings | None:
    settings = validated(ClaudeSettings, given, "llm.")
    if keys.llm == "builtin":
        if given:
            raise UserError(f"llm.{next(iter(given))} needs llm=anthropic; the built-in proposer has no settings")
        return None
    settings.prices()
    return settings


def _starts(sources: dict[str, str], checker: Checker, learner: Learner) -> tuple[tuple[Design, ...], tuple[str, ...]]:
    """A control for each file with a reward, and the files that only observe."""
    programs = dict.fromkeys(require(checker, source, None, path) for path, source in sources.items())
    controls = [Design(p.source if p.width else RAW_OBSERVATION, p.source, learner) for p in programs if p.terms]
    return tuple(controls), tuple(p.source for p in programs if not p.terms)


def _sense(setup: Setup, loop: HostLoop) -> None:
    summary = episodes = None
    if setup.budget.sensing.chunks:
        learner = budget_learner(setup.budget, "dqn" if isinstance(setup.brief.interface.actions, Discrete) else "sac")
        loop.watcher.activity(f"sensing: a {learner.name.upper()} explorer gathers evidence")
        design = explorer(Evidence(setup.brief, Episodes.public(setup.probe)), learner)
        lane = Lane(design, *lane_seeds(setup.seed, 1))
        sensed, episodes = sense(loop.task, lane, setup.budget.sensing, setup.checker.check)
        summary = dataclasses.asdict(sensed)
    loop.ledger.set_sensed(episodes)
    loop.ledger.set_fact("sensing", summary)


def _causes(ledger: Ledger) -> str:
    causes = Counter([*(refusal.cause for refusal in ledger.refusals()), *(entry.status for entry in ledger.entries())])
    return " ".join(f"{times} x: {cause}." for cause, times in causes.most_common(5))
