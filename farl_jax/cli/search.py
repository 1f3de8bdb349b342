"""The `search` command."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, overload

from farl_jax.cli import methods
from farl_jax.cli.display import Display
from farl_jax.cli.dry_run import show_forecast
from farl_jax.cli.run import (
    Ending,
    conclude,
    engine_settings,
    on_native,
    opened,
    publish,
    run_folder,
    task_settings,
)
from farl_jax.cli.search_keys import Search, prepared
from farl_jax.cli.settings import budget_learner
from farl_jax.errors import RunError
from farl_jax.learners import Learner
from farl_jax.methods.farl.sensing import explorer, sense
from farl_jax.methods.farl.turn import Mechanisms
from farl_jax.methods.forecast import largest_waves
from farl_jax.methods.loop import HostLoop
from farl_jax.methods.plan import lane_seeds
from farl_jax.methods.setup import Setup
from farl_jax.population.design import RAW_OBSERVATION, Design, Lane
from farl_jax.population.layout import EngineSettings
from farl_jax.programs.checker import Checker
from farl_jax.programs.source import program_id
from farl_jax.proposers.builtin import BuiltinProposer
from farl_jax.proposers.builtin.hints import hinted_fields
from farl_jax.proposers.checking import require
from farl_jax.proposers.llm import LlmProposer
from farl_jax.proposers.providers import connect
from farl_jax.proposers.providers.exchange import Exchange
from farl_jax.proposers.providers.settings import spending
from farl_jax.proposers.request import Brief, Evidence
from farl_jax.proposers.workshop import Proposer
from farl_jax.runs.cost import running_clock
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.hypotheses import Conditions
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.result import Result
from farl_jax.tasks.interface import Discrete
from farl_jax.tasks.rollouts import random_rollouts
from farl_jax.tasks.task import LoadedTask


class NoChampion(RunError):
    """The search ended, and wrote its result, but no design trained."""


@overload
def search(*, dry_run: Literal[False] = False, **given: Any) -> Result: ...
@overload
def search(*, dry_run: bool, **given: Any) -> Result | None: ...
def search(*, dry_run: bool = False, **given: Any) -> Result | None:
    """Search for a design that solves `task`, and return the champion with its held-out outcome.

    The keyword arguments are the command's keys: `task`, `method`, `llm`, `budget`, `access`, `physics`,
    `goal`, `evaluator`, `seed`, `out`, `start`, `learners`, `hint`, `memory`, `tensorboard` and `batching`.
    Dotted ones go as `**{"budget.steps": 5e6}`. With `dry_run`, it prints the plan and returns None.
    """
    plan = prepared(given | {"dry_run": dry_run})
    if not plan.keys.dry_run:
        return carry_out(plan)
    with Display(plan.task) as display, _set_up(plan, _brief(plan, display), display) as setup:
        forecast = _ready(plan, setup).forecast
    show_forecast(forecast, plan.task, plan.learners, asks_llm=plan.llm is not None)
    return None


def carry_out(plan: Search) -> Result:
    keys, task, budget, llm = plan.keys, plan.task, plan.budget, plan.llm
    folder = run_folder(keys.out, task)
    with running_clock(plan.earlier.clock) as clock, Display(task) as display:
        brief = _brief(plan, display)
        provider = connect(keys.llm, llm, folder / "manual", display.say) if llm else None
        with _set_up(plan, brief, display) as setup:
            ready = _ready(plan, setup)
            with opened(folder, _settings(plan, ready), task, setup.probe) as ledger:
                display.opened(ledger)
                engine = engine_settings(keys, task, largest_waves(ready.forecast, plan.learners))
                loop = HostLoop(
                    task, ledger, setup.checker, clock, display, keys.seed, engine, lambda: publish(keys, ledger)
                )
                if isinstance(plan.choice, Mechanisms) and not ledger.waves():
                    _sense(setup, loop, on_native(keys, task))
                proposer: Proposer = BuiltinProposer()
                if provider and llm:
                    proposer = LlmProposer(Exchange(provider, llm, ledger, display.say))
                method = ready.make(proposer, display.activity)
                stopped = loop.run(method, budget.minutes)
                ending = Ending(stopped, method.champion(ledger), budget.held_out_episodes, setup.probe.steps.obs[0, 0])
                if (result := conclude(keys, loop, display, ending)).champion is None:
                    raise NoChampion(f"the search stopped ({stopped}) with no design that trained. {_causes(ledger)}")
                return result


def _brief(plan: Search, display: Display) -> Brief:
    """What the proposer is told. The user is told of the search."""
    keys, brief = plan.keys, Brief.of(plan.task, plan.keys.hint)
    steps = f"budget {plan.budget_name} ({plan.budget.steps:,} training steps)"
    display.header(f"method {keys.method} | proposer {plan.proposer}{spending(plan.llm)} | {steps}")
    if keys.hint and not (plan.llm or plan.reward or hinted_fields(brief)):
        fields = ", ".join(field.name for field in plan.task.interface.fields)
        display.warn(f"the built-in proposer takes only field names from a hint, and this has none of: {fields}")
    return brief


@contextlib.contextmanager
def _set_up(plan: Search, brief: Brief, display: Display) -> Iterator[Setup]:
    display.activity("probing the task with random actions")
    probe = random_rollouts(on_native(plan.keys, plan.task), plan.keys.seed, plan.budget.probe_episodes)
    with Checker.on(plan.task.interface, probe) as checker:
        starts = _starts(plan.sources, checker, plan.learners[0])
        yield Setup(brief, probe, plan.budget, plan.learners, plan.keys.seed, checker, *starts)


def _ready(plan: Search, setup: Setup) -> methods.Ready:
    if isinstance(plan.choice, methods.Control):
        return methods.ready_control(str(plan.reward), setup)
    if isinstance(plan.choice, Mechanisms):
        conditions = Conditions(plan.task.digest, plan.keys.access, plan.task.physics)
        return methods.ready_farl(plan.choice, setup, conditions, plan.inheritance)
    stored = plan.earlier.settings.get("method_settings", {}) if plan.earlier.waves else {}
    return methods.ready_scheme(plan.choice, setup, stored.get("steps"))


def _settings(plan: Search, ready: methods.Ready) -> dict[str, Any]:
    keys = plan.keys
    return {
        "method": keys.method,
        "method_settings": ready.settings,
        **task_settings(keys, plan.task),
        "llm": keys.llm,
        "llm_settings": plan.llm.stored() if plan.llm else {},
        "budget": {"name": plan.budget_name, **dataclasses.asdict(plan.budget)},
        "learners": {learner.name: dataclasses.asdict(learner) for learner in plan.learners},
        "start": [program_id(source) for source in plan.sources.values()],
        "hint": keys.hint,
        "memory": keys.memory,
    }


def _starts(sources: dict[str, str], checker: Checker, learner: Learner) -> tuple[tuple[Design, ...], tuple[str, ...]]:
    """A control for each file with a reward, and the files that only observe."""
    programs = dict.fromkeys(require(checker, source, None, path) for path, source in sources.items())
    controls = [Design(p.source if p.width else RAW_OBSERVATION, p.source, learner) for p in programs if p.terms]
    return tuple(controls), tuple(p.source for p in programs if not p.terms)


def _sense(setup: Setup, loop: HostLoop, task: LoadedTask) -> None:
    summary = episodes = None
    if setup.budget.sensing.chunks:
        learner = budget_learner(setup.budget, "dqn" if isinstance(setup.brief.interface.actions, Discrete) else "sac")
        loop.watcher.activity(f"sensing: a {learner.name.upper()} explorer gathers evidence")
        design = explorer(Evidence(setup.brief, Episodes.public(setup.probe)), learner)
        lane = Lane(design, *lane_seeds(setup.seed, 1))
        # On the search's own engine, the explorer shares the compiled stages of the waves.
        engine = loop.settings if task is loop.task else EngineSettings(loop.settings.batching)
        sensed, episodes = sense(
            task, lane, setup.budget.sensing, setup.checker.check, lambda _, seconds: loop.progress(0, seconds), engine
        )
        summary = dataclasses.asdict(sensed)
    loop.ledger.set_sensed(episodes)
    loop.ledger.set_fact("sensing", summary)


def _causes(ledger: Ledger) -> str:
    causes = Counter([*(refusal.cause for refusal in ledger.refusals()), *(entry.status for entry in ledger.entries())])
    return " ".join(f"{times} x: {cause[:300]}." for cause, times in causes.most_common(5))
