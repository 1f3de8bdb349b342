"""Trains a strategy's waves in an open run, and writes what comes of them: leader, champion, result and reports."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from farl_jax.api.keys import RunKeys
from farl_jax.api.run import engine_settings
from farl_jax.api.runtime import (
    describe_runtime,
)
from farl_jax.methods.callbacks import Callback, combine_callbacks
from farl_jax.methods.forecast import largest_waves
from farl_jax.methods.loop import HostLoop
from farl_jax.methods.method import Strategy
from farl_jax.methods.setup import Setup
from farl_jax.population.snapshot import Snapshot
from farl_jax.proposers.proposer import Proposer
from farl_jax.report.film import film
from farl_jax.report.live import LiveFiles
from farl_jax.report.pages import write_run_report
from farl_jax.report.scalars import write_scalars
from farl_jax.report.weights_and_biases import wandb_logger
from farl_jax.runs.champion import FOLDER, LEADER, delivered_seed, write_champion
from farl_jax.runs.cost import Clock, cost_row
from farl_jax.runs.damage import DamageError
from farl_jax.runs.entries import Entry
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.origin import ORIGIN, origin_of
from farl_jax.runs.policies import policies_of
from farl_jax.runs.result import (
    Result,
    champion_row,
    design_row,
    hypothesis_rows,
    outcome_row,
    policy_row,
    refusal_rows,
    write_result,
)
from farl_jax.runs.steering import steering
from farl_jax.tasks.dynamics import Mujoco
from farl_jax.tasks.loading import on_native_mujoco
from farl_jax.tasks.task import LoadedTask

_EXAMPLE_STEPS = 16  # The exported policy is checked on this many steps of the probe.


def run_strategy(
    keys: RunKeys,
    task: LoadedTask,
    ledger: Ledger,
    strategy: Strategy,
    proposer_for: Callable[[HostLoop], Proposer] | None,
    clock: Clock,
    callback: Callback,
    initial: Snapshot | None = None,
    allows_controllers: bool = True,
) -> Result:
    """Train a strategy's waves and any final training, and write the champion, the result and the report.

    `proposer_for` returns the proposer, given the host loop. If it is None, nothing more is trained, and the run ends
    with its leader. If there is an `initial` state, every lane starts from its networks.
    """
    setup, written = strategy.setup, list[str]()

    def write_reports() -> None:
        write_run_report(ledger)
        if keys.tensorboard:
            write_scalars(ledger)

    def after_wave() -> None:
        write_reports()
        goes_on = not strategy.stop_reason(ledger) or strategy.final_training()
        if goes_on and (leader := strategy.champion(ledger)) and [leader.key] != written:
            with contextlib.suppress(DamageError):  # The loop has warned of it, and later waves may not need the file.
                _write_design(loop, setup, leader, LEADER)
            written[:] = [leader.key]

    ledger.set_metadata(ORIGIN, origin_of(keys.task, keys.evaluator))
    engine = engine_settings(keys, task, largest_waves(strategy.planned_waves(), setup.learners))
    # A lane's best episodes also give its extent, by which `rank_with_training` breaks ties.
    engine = replace(engine, keeps_best=setup.budget.best_episodes or setup.budget.rank_with_training)
    with wandb_logger(ledger) if keys.wandb else contextlib.nullcontext(Callback()) as logger:
        callback = combine_callbacks([callback, LiveFiles(ledger, clock, keys.tensorboard), logger])
        parts = task, ledger, setup.checker, clock, callback, keys.seed, engine, after_wave
        loop = HostLoop(*parts, initial=initial, allows_controllers=allows_controllers)
        if proposer_for is None:
            champion = loop.deliver(strategy, may_train=False)
            is_complete = not strategy.final_training() or (champion and champion.trained_afresh)
            stopped = (strategy.stop_reason(ledger) if is_complete else None) or "finish"
        else:
            if not ledger.waves():
                strategy.prepare(loop)
            stopped = loop.run(strategy, proposer_for(loop), setup.budget.minutes)
            champion = loop.deliver(strategy)
        result = _finish(loop, setup, stopped, champion)
        write_reports()
        callback.on_run_end(result)
    return result


def _write_design(loop: HostLoop, setup: Setup, entry: Entry, name: str) -> None:
    """Write an entry's programs and policies to the run's folder `champion` or `leader`."""
    folder, probe = loop.ledger.folder, setup.probe
    examples = probe.steps.obs[0, : min(probe.length[0], _EXAMPLE_STEPS)]
    write_champion(folder, entry, policies_of(folder, entry.lanes), loop.task.interface, examples, loop.checker, name)


def _finish(loop: HostLoop, setup: Setup, stopped: str, champion: Entry | None) -> Result:
    """Score the champion on held-out episodes, and write its folder and result.json.

    A MuJoCo champion that trained on another engine is also scored on native MuJoCo. Its stored episode is rendered as
    a video where that is possible.
    """
    ledger, task = loop.ledger, loop.task
    entries, settings = ledger.trainings(), ledger.metadata("settings")
    outcome = native_outcome = policy = row = None
    if champion:
        seed, episodes = delivered_seed(ledger.folder, champion), setup.budget.held_out_episodes
        scores = loop.held_out(task, champion, episodes, seed)
        outcome, policy = outcome_row(scores), policy_row(seed, scores)
        if isinstance(task.definition.dynamics, Mujoco):
            if (native_task := on_native_mujoco(task)) is not task:
                native_outcome = outcome_row(loop.held_out(native_task, champion, episodes, seed))
            if (clip := ledger.clip(champion.key)) and not clip.film and clip.physics == "native":
                frames = film(
                    native_task, loop.seed, clip.episode.action, lambda text: loop.callback.on_message(text, "warning")
                )
                ledger.set_clip(champion.key, clip._replace(film=frames))
        loop.callback.on_status("writing the champion")
        _write_design(loop, setup, champion, FOLDER)
        row = champion_row(champion, ledger.finals(), ledger.metadata("controllers", {}).get(champion.key))
    ledger.set_metadata("clock", loop.clock.read())
    result = Result(
        out=ledger.folder,
        task=task.name,
        method=settings["method"],
        llm=settings.get("llm"),
        stopped=stopped,
        champion=row,
        outcome=outcome,
        native_outcome=native_outcome,
        designs=list(map(design_row, entries)),
        cost=cost_row(ledger, loop.clock),
        settings=settings,
        hypotheses=hypothesis_rows(ledger.hypotheses()),
        sensing=ledger.metadata("sensing"),
        refusals=refusal_rows(ledger.refusals()),
        fully_withheld=task.fully_withheld,
        runtime=describe_runtime(task.physics),
        policy=policy,
        steering=[steer._asdict() for steer in steering(ledger)],
    )
    write_result(result)
    return result
