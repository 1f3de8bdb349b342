"""The `search` command."""

import dataclasses
from collections import Counter
from typing import Any

from farl_jax.cli.display import Display
from farl_jax.cli.run import Ending, conclude, earlier_facts, opened, task_for, task_settings
from farl_jax.cli.settings import (
    SearchKeys,
    automatic_budget,
    budget_learners,
    field_names,
    load_budget,
    split_keys,
)
from farl_jax.errors import RunError, UserError
from farl_jax.learners import Learner
from farl_jax.methods.farl.ladder import Ladder
from farl_jax.methods.loop import HostLoop
from farl_jax.methods.plan import Budget
from farl_jax.population.design import RAW_OBSERVATION, Design
from farl_jax.programs.checker import Checker
from farl_jax.programs.source import program_id, read_source
from farl_jax.proposers.builtin import BuiltinProposer
from farl_jax.proposers.builtin.solvers import learner_for
from farl_jax.proposers.checking import require
from farl_jax.proposers.claude import ClaudeProposer, ClaudeSettings
from farl_jax.proposers.request import Brief
from farl_jax.records import validated
from farl_jax.runs.cost import running_clock
from farl_jax.runs.entries import Episodes
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.result import Result
from farl_jax.tasks.rollouts import random_rollouts


def search(**given: Any) -> Result:
    """Search for a design that solves `task`, and return the champion with its held-out outcome.

    The keyword arguments are the command's keys: `task`, `method`, `llm`, `budget`, `access`, `physics`,
    `seed`, `out`, `start` and `learners`. Dotted ones go as `**{"budget.steps": 5e6}`.
    """
    keys, nested = split_keys(SearchKeys, given, {"budget": field_names(Budget), "llm": field_names(ClaudeSettings)})
    earlier, clock_before = earlier_facts(keys)
    budget_name = earlier.get("budget", {}).get("name", automatic_budget()) if keys.budget == "auto" else keys.budget
    budget, llm = load_budget(budget_name, nested["budget"]), _llm_settings(keys, nested["llm"])
    learners, task = budget_learners(budget, keys.learners), task_for(keys, earlier)
    sources = {path: read_source(path) for path in keys.start}
    settings = {
        "method": keys.method,
        **task_settings(keys, task),
        "llm": keys.llm,
        "llm_settings": dataclasses.asdict(llm) if llm else {},
        "budget": {"name": budget_name, **dataclasses.asdict(budget)},
        "learners": {learner.name: dataclasses.asdict(learner) for learner in learners},
        "start": [program_id(source) for source in sources.values()],
    }
    proposer = f"anthropic ({llm.model}, up to ${llm.max_usd:g})" if llm else "builtin (no LLM)"
    with running_clock(clock_before) as clock, Display(task) as display:
        display.header(f"proposer {proposer} | budget {budget_name} ({budget.steps:,} training steps)")
        display.activity("probing the task with random actions")
        probe = random_rollouts(task, keys.seed, budget.probe_episodes)
        with Checker.on(task.interface, probe) as checker:
            starts = _starts(sources, checker, learner_for(0, learners, task.interface.actions))
            ladder = Ladder(Brief.of(task), Episodes.public(probe), budget, learners, keys.seed, *starts)
            if ladder.cost(0) > budget.steps:
                raise UserError(
                    f"budget.steps={budget.steps:,} is less than the first wave's {ladder.cost(0):,}; "
                    "raise it, or choose a smaller budget such as budget=smoke"
                )
            with opened(keys, task, settings, probe) as ledger:
                display.opened(ledger)
                loop = HostLoop(task, ledger, checker, clock, display, keys.seed)
                stopped = loop.run(ladder, ClaudeProposer(llm, ledger) if llm else BuiltinProposer(), budget.minutes)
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


def _causes(ledger: Ledger) -> str:
    causes = Counter([*(refusal.cause for refusal in ledger.refusals()), *(entry.status for entry in ledger.entries())])
    return " ".join(f"{times} x: {cause}." for cause, times in causes.most_common(5))
