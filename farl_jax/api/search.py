"""Implements `search`, which looks for the design that solves a task.

It loads the inputs, probes the task, starts the method, and passes its strategy to `api.execution` for training.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from farl_jax.api.early_ends import watch_early_ends
from farl_jax.api.examiner import RunExaminer
from farl_jax.api.execution import run_strategy
from farl_jax.api.run import EarlierRun, announce, open_run, progress_callback, run_folder, task_settings
from farl_jax.api.search_inputs import SearchInputs, load_inputs
from farl_jax.console.dry_run import show_forecast
from farl_jax.errors import RunError, UserError
from farl_jax.learners import LearnerLike
from farl_jax.methods.budget import Budget
from farl_jax.methods.callbacks import Callback
from farl_jax.methods.final import set_aside_final
from farl_jax.methods.loop import HostLoop
from farl_jax.methods.method import Method, Strategy
from farl_jax.methods.setup import Setup
from farl_jax.precision import in_32_bits
from farl_jax.programs.checker import Checker
from farl_jax.programs.functions import ProgramLike
from farl_jax.programs.program import Program
from farl_jax.programs.source import program_id
from farl_jax.proposers.builtin.hints import hinted_fields
from farl_jax.proposers.checking import require_program
from farl_jax.proposers.llm import LlmProposer
from farl_jax.proposers.proposer import Proposer
from farl_jax.proposers.providers import connect
from farl_jax.proposers.providers.client import LlmClient
from farl_jax.proposers.providers.provider import Provider
from farl_jax.proposers.providers.settings import describe_limits
from farl_jax.proposers.request import TaskDescription
from farl_jax.references import field_values, to_json
from farl_jax.runs.cost import running_clock
from farl_jax.runs.hypotheses import Conditions
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.result import Result
from farl_jax.runs.steering import record_added_programs, steering
from farl_jax.tasks.loading import PathLike, TaskLike, on_native_mujoco
from farl_jax.tasks.rollouts import random_rollouts


class NoChampion(RunError):
    """The search ended and wrote its result, but no design trained."""


def search(
    *,
    task: TaskLike,
    method: PathLike | Method = "farl",
    proposer: str | Proposer | None = None,
    llm: str | Provider = "builtin",
    budget: PathLike | Budget = "auto",
    learners: LearnerLike | Sequence[LearnerLike] | None = None,
    start: ProgramLike | Sequence[ProgramLike] = (),
    hint: str = "",
    seed: int = 0,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    verbose: bool = True,
    **keys: Any,
) -> Result:
    """Search for the observation program, reward, learner and settings that solve a task.

    Args:
        task: A `Task`, or anything else that `load_task` takes.
        method: A built-in method's name or file, or a `Method`.
        proposer: Your own `Proposer`. Without one, and without an `llm`, the built-in proposer writes the designs.
        llm: The name of an LLM provider, or a `Provider`.
        budget: A `Budget`, or a budget's name or file. `auto` is `gpu` on an accelerator, and otherwise `cpu`.
        learners: The learners to try, as names, classes or objects. By default, the budget's that fit the task.
        start: Your own programs, as files or functions, which enter the first wave. A function is taken as a reward
            unless it is named `observe`.
        hint: Advice for the proposer, as free text.
        seed: The search's seed.
        out: The run's folder. If it holds a run, that run is resumed. By default it is a new folder under `outputs`.
        callbacks: Objects that receive the run's progress.
        verbose: If true, the call behaves like the command: it prints its progress, and calls `configure_jax`. If
            false, it prints nothing and leaves JAX's configuration as it is.
        **keys: The command's other keys: `access`, `physics`, `goal`, `evaluator`, `memory`, `controllers`,
            `tensorboard`, `wandb` and `batching`, and dotted ones as `**{"budget.steps": 5e6}`. With `dry_run=True` the
            call only checks its input and prints the plan, and returns None. With `finish=True` it trains nothing, and
            ends the run in `out` with its leader.

    Returns:
        The champion, its outcome on held-out episodes, and a row for every design that was trained.

    Raises:
        UserError: If the input has a mistake.
        RunError: If the run cannot continue, or no design trained.
    """
    arguments: dict[str, Any] = {
        "task": task,
        "method": method,
        "proposer": proposer,
        "llm": llm,
        "budget": budget,
        "learners": learners,
    }
    arguments |= {"start": start, "hint": hint, "seed": seed, "out": out}
    return search_from_keys(arguments | keys, callbacks, verbose)  # type: ignore[return-value]


@in_32_bits
def search_from_keys(
    raw_keys: Mapping[str, Any], callbacks: Sequence[Callback] = (), verbose: bool = True, steerable: bool = True
) -> Result | None:
    """Run a search, or its dry run, from the keys of the `search` command.

    A search that is compared with others is not `steerable`, so that all of it runs under the settings that it states.
    """
    with progress_callback(callbacks, verbose, raw_keys.get("physics")) as callback:
        inputs = load_inputs(raw_keys, steerable)
        if not inputs.keys.dry_run:
            return _run(inputs, callback, verbose)
        with _start_method(inputs, _announce(inputs, callback), callback) as strategy:
            watch_early_ends(inputs.task.definition, strategy.setup.probe, callback, verbose)
            forecast, final = Counter(strategy.planned_waves()), strategy.final_training()
    if verbose:
        show_forecast(forecast, final, inputs.task, inputs.learners, asks_llm=inputs.llm is not None)
    return None


def _run(inputs: SearchInputs, callback: Callback, verbose: bool) -> Result:
    """Connect to the LLM if there is one, open the run, and search until the method stops."""
    keys, task, llm = inputs.keys, inputs.task, inputs.llm
    folder, notify = run_folder(keys.out, task), lambda text: callback.on_message(text, "notice")
    with running_clock(inputs.earlier.clock) as clock:
        description = _announce(inputs, callback)
        provider = connect(keys.llm, llm, folder / "manual", notify) if llm and not keys.finish else None
        with contextlib.ExitStack() as stack:
            strategy = stack.enter_context(_start_method(inputs, description, callback))
            callback = watch_early_ends(task.definition, strategy.setup.probe, callback, verbose)
            settings, records = _settings(inputs, strategy), {"budget": inputs.budget, "method_settings": inputs.method}
            ledger = stack.enter_context(
                open_run(folder, settings, task, strategy.setup, callback, records, inputs.steerable)
            )
            _report_steering(inputs, ledger, strategy, callback)

            def proposer_for(loop: HostLoop) -> Proposer:
                if not (provider and llm):
                    return inputs.proposer
                examiner = RunExaminer(loop, strategy.setup.probe, bool(llm.images))
                return LlmProposer(LlmClient(provider, llm, ledger, notify), examiner)

            source = None if keys.finish else proposer_for
            result = run_strategy(keys, task, ledger, strategy, source, clock, callback, None, keys.controllers)
            if result.champion is None:
                raise NoChampion(
                    f"the search stopped ({result.stopped}) with no design that trained. {_failure_causes(ledger)}"
                )
            return result


def _report_steering(inputs: SearchInputs, ledger: Ledger, strategy: Strategy, callback: Callback) -> None:
    """Record the programs that this command adds to a resumed search, and report all that holds from its next wave."""
    record_added_programs(ledger, [program.id for program in strategy.setup.added])
    changes = [steer for steer in steering(ledger) if steer.wave == len(ledger.waves())]
    for steer in changes:
        callback.on_message(str(steer), "notice")
    needs_wave = any(steer.key in ("hint", "start") for steer in changes)
    if needs_wave and not inputs.keys.finish and strategy.stop_reason(ledger):
        callback.on_message("the search has no wave left for a new hint or program; raise budget.steps", "warning")


def _announce(inputs: SearchInputs, callback: Callback) -> TaskDescription:
    """Report what will be searched, and return the description of the task that the proposer gets."""
    description = replace(TaskDescription.of(inputs.task, inputs.keys.hint), allows_controllers=inputs.keys.controllers)
    budget = f"budget {inputs.budget_name} ({inputs.budget.steps:,} training steps)"
    proposer = f"proposer {inputs.proposer_name}{describe_limits(inputs.llm)}"
    announce(callback, inputs.task, f"method {inputs.method_name} | {proposer} | {budget}")
    is_builtin = inputs.capabilities.proposer and not (inputs.llm or inputs.proposer_settings)
    if inputs.keys.hint and is_builtin and not hinted_fields(description):
        fields = ", ".join(field.name for field in inputs.task.interface.fields)
        warning = f"the built-in proposer takes only field names from a hint, and this has none of: {fields}"
        callback.on_message(warning, "warning")
    return description


@contextlib.contextmanager
def _start_method(inputs: SearchInputs, description: TaskDescription, callback: Callback) -> Iterator[Strategy]:
    """Probe the task, check the user's `start` programs, start the method, and yield its strategy.

    The checker's worker process stays alive until the context exits.
    """
    task, earlier = inputs.task, inputs.earlier
    callback.on_status("probing the task with random actions")
    probe = random_rollouts(on_native_mujoco(task), inputs.keys.seed, inputs.budget.probe_episodes)
    with Checker.from_probe(task.interface, probe) as checker:
        checker.stored |= earlier.programs
        programs = {}
        for label, program_or_source in inputs.starts:
            source = checker.source_of(program_or_source, "observe" if label == "observe" else "reward")
            programs[label if isinstance(program_or_source, str) else source] = require_program(
                checker, source, None, label
            )
        given = list(programs.values())
        first, added = _first_and_added(given, earlier, checker) if earlier.waves and inputs.steerable else (given, [])
        budget, final = set_aside_final(inputs.budget, len(set(first)))
        setup = Setup(
            description=description,
            probe=probe,
            budget=budget,
            learners=inputs.learners,
            seed=inputs.keys.seed,
            checker=checker,
            conditions=Conditions(task.digest, task.interface.access, task.physics),
            starts=(*first, *added),
            memory=inputs.memory,
            stored_settings=earlier.settings.get("method_settings", {}) if earlier.waves else {},
            final=final,
            added=tuple(added),
        )
        if not isinstance(strategy := inputs.method.start(setup), Strategy):
            raise UserError(f"the `start` of method={inputs.method_name} must return a farl_jax.methods.Strategy")
        planned_steps = sum(times * wave.cost for wave, times in Counter(strategy.planned_waves()).items())
        final_steps = size.cost if (size := strategy.final_training()) else 0
        if not 0 < planned_steps <= inputs.budget.steps - final_steps:
            raise UserError(
                f"method={inputs.method_name} plans "
                f"{planned_steps:,} steps, but must plan from 1 to budget.steps={inputs.budget.steps:,}"
                + (f", less the final training's {final_steps:,}" if final_steps else "")
            )
        yield strategy


def _first_and_added(
    given: list[Program], earlier: EarlierRun, checker: Checker
) -> tuple[list[Program], list[Program]]:
    """Return the `start` programs of the search's first wave, and those of the `given` ones that came later.

    A file of the first wave that is not given again is read from the run.
    """
    ids, by_id = earlier.settings.get("start", []), {program.id: program for program in given}
    stored = {program_id(source): source for source in earlier.programs}
    for missing in (set(ids) - by_id.keys()) & stored.keys():
        by_id[missing] = require_program(checker, stored[missing], None, f"the run's `start` program {missing}")
    return [by_id[i] for i in ids if i in by_id], [program for program in given if program.id not in ids]


def _settings(inputs: SearchInputs, strategy: Strategy) -> dict[str, Any]:
    """Return the settings that the run stores, and that a resumed search must match."""
    return {
        "method": inputs.method_name,
        "method_settings": to_json(field_values(inputs.method) | strategy.resolved_settings()),
        **task_settings(inputs.keys, inputs.task),
        **inputs.stored_settings(),
        "start": [program.id for program in strategy.setup.starts if program not in strategy.setup.added],
    }


def _failure_causes(ledger: Ledger) -> str:
    """Summarise the five most common reasons for which proposals were refused or designs failed in training."""
    causes = Counter([*(refusal.cause for refusal in ledger.refusals()), *(entry.status for entry in ledger.entries())])
    return " ".join(f"{times} x: {cause[:300]}." for cause, times in causes.most_common(5))
