"""Implements `evolve`, which runs SEES on a benchmark of composite tasks.

This file loads the inputs, opens the run and writes its result. The rounds themselves are in `skills.rounds`.
"""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast, get_args

from annotated_types import Ge, Le

from farl_jax.api.budgets import automatic_budget
from farl_jax.api.configs import load_config
from farl_jax.api.keys import Seed, Text, field_names, split_keys
from farl_jax.api.pretrain import BUDGET_KEYS, PretrainKeys, evolve_budget
from farl_jax.api.resume import TASK_DIGEST, check_and_store_settings
from farl_jax.api.run import announce, earlier_run, progress_callback, run_folder
from farl_jax.api.runtime import describe_runtime, record_runtime
from farl_jax.api.search import search
from farl_jax.errors import UserError
from farl_jax.learners import make_learner
from farl_jax.methods.callbacks import Callback
from farl_jax.precision import in_32_bits
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import CHECK_EPISODES
from farl_jax.proposers.proposer import LimitReached
from farl_jax.proposers.providers import connect
from farl_jax.proposers.providers.client import LlmClient
from farl_jax.proposers.providers.settings import LlmSettings, describe_limits, llm_name, llm_settings, proposer_name
from farl_jax.report.formatting import format_duration
from farl_jax.report.pages import write_run_report
from farl_jax.runs.cost import Clock, running_clock
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.files import write_atomically
from farl_jax.runs.ledger import Ledger, open_ledger
from farl_jax.runs.result import write_json_result
from farl_jax.skills.backbones import Architecture, Backbone, choose_backbone
from farl_jax.skills.bottlenecks import Selection
from farl_jax.skills.builder import BenchmarkDescription, Builder, BuiltinBuilder
from farl_jax.skills.learner import UNUSED_PPO_SETTINGS, PracticeSettings
from farl_jax.skills.llm import LlmBuilder
from farl_jax.skills.loading import LoadedBenchmark, load_benchmark
from farl_jax.skills.rounds import Evolution, Row, Sharing
from farl_jax.skills.settings import Budget
from farl_jax.skills.storage import BACKBONE_FILE, load_backbone, pretrained_backbone
from farl_jax.tasks.loading import PathLike
from farl_jax.tasks.rollouts import random_rollouts


@dataclass(frozen=True)
class EvolveKeys(PretrainKeys):
    """The keys of the `evolve` command, which docs/commands.md describes."""

    rounds: Annotated[int, Ge(0), Le(100)] = 3
    seed: Seed = 0
    out: Text | None = None
    llm: Any = "builtin"
    selection: Selection = "bottleneck"
    adapters: Sharing = "family"
    handoff: Text | None = None


def evolve(
    *,
    task: PathLike,
    backbone: str | Backbone = "auto",
    rounds: int = 3,
    seed: int = 0,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    verbose: bool = True,
    **keys: Any,
) -> dict[str, Any]:
    """Run SEES: find the stages at which a pretrained policy fails composite tasks, and practise them.

    Args:
        task: A built-in benchmark's name, or a benchmark file.
        backbone: `pointer`, `vla`, `mlp`, `transformer`, or a `Backbone`. `auto` is the one with which a resumed run
            began, or else `vla` for a benchmark with images and `pointer` for any other.
        rounds: The number of rounds of practice.
        seed: The run's seed.
        out: The run's folder. If it holds a run, that run is resumed. By default it is a new folder under `outputs`.
        callbacks: Objects whose `on_message` receives the run's progress.
        verbose: If true, the call behaves like the command: it prints its progress, and calls `configure_jax`. If
            false, it prints nothing and leaves JAX's configuration as it is.
        **keys: The command's other keys: `budget`, `physics`, `llm`, `selection`, `adapters` and `handoff`.

    Returns:
        The contents of the run's result.json, and its folder as `out`.
    """
    arguments = {"task": task, "backbone": backbone, "rounds": rounds, "seed": seed, "out": out}
    return evolve_from_keys(arguments | keys, callbacks, verbose)


@in_32_bits
def evolve_from_keys(
    raw_keys: Mapping[str, Any], callbacks: Sequence[Callback] = (), verbose: bool = True
) -> dict[str, Any]:
    """Run SEES from the keys of the `evolve` command."""
    with progress_callback(callbacks, verbose, raw_keys.get("physics")) as callback:
        folder = _run(raw_keys, callback, verbose)
    return json.loads((folder / "result.json").read_bytes()) | {"out": folder}


def _run(raw_keys: Mapping[str, Any], callback: Callback, verbose: bool) -> Path:
    """Open or resume the run, play its remaining rounds, and return its folder.

    Round 0 only scores the pretrained policy, so a complete run has `rounds + 1` rounds.
    """
    keys, nested = split_keys(EvolveKeys, raw_keys, {"budget": BUDGET_KEYS, "llm": field_names(LlmSettings)})
    earlier, llm = earlier_run(keys.out), llm_settings(keys.llm, nested["llm"])
    auto_budget = earlier.settings.get("budget", {}).get("name", automatic_budget(keys.physics))
    budget = evolve_budget(budget_name := auto_budget if keys.budget == "auto" else keys.budget, nested["budget"])
    learner, say = _learner(budget), callback.on_message
    if keys.handoff:
        load_config("handoff", keys.handoff, folder="budget")  # This refuses a wrong name before anything is trained.
    benchmark = load_benchmark(keys.task, earlier.engine(keys.physics))
    # A backbone of the user's own must be given again, since its name does not have its settings.
    earlier_backbone = earlier.settings.get("backbone")
    keeps_backbone = keys.backbone == "auto" and earlier_backbone in get_args(Architecture)
    backbone_name, backbone = choose_backbone(
        earlier_backbone if keeps_backbone else keys.backbone, benchmark.definition
    )
    env, folder = benchmark.env, run_folder(keys.out, benchmark.env)
    settings = {
        **{key: value for key, value in vars(keys).items() if key != "out"},
        **{"method": "sees", "task": env.name, TASK_DIGEST: env.digest, "physics": env.physics},
        **{"backbone": backbone_name, "llm": llm_name(keys.llm)},
        **({} if isinstance(backbone, str) else {"backbone_settings": backbone["fields"]}),
        "llm_settings": llm.stored() if llm else {},
        "budget": {"name": budget_name, **dataclasses.asdict(budget)},
    }
    builder_name = f"{proposer_name(llm_name(keys.llm), llm)}{describe_limits(llm)}"
    announce(callback, env, f"method sees | backbone {backbone_name} | builder {builder_name} | budget {budget_name}")
    provider = connect(keys.llm, llm, folder / "manual", say) if llm else None
    with running_clock(earlier.clock) as clock, open_ledger(folder) as ledger:
        settings, rounds_done = check_and_store_settings(ledger, settings, env), len(ledger.metadata("rounds", []))
        record_runtime(ledger, env.physics)
        say(f"resuming {folder} after round {rounds_done - 1}" if rounds_done else f"writing to {folder}")
        if not rounds_done:
            write_atomically(folder / BACKBONE_FILE, pretrained_backbone(benchmark, backbone, budget.pretraining, say))
        pretrained, probe = (
            load_backbone(folder / BACKBONE_FILE, benchmark).pretrained,
            random_rollouts(env, 0, CHECK_EPISODES),
        )
        public_parts = benchmark.definition.scene, env.interface, dict(benchmark.definition.families)
        description = BenchmarkDescription(
            *public_parts,
            benchmark.definition.instructions,
            Episodes.from_rollouts(probe),
            pretrained.frames,
            pretrained.random_obs,
        )
        with Checker.from_probe(env.interface, probe) as checker:
            builder: Builder = BuiltinBuilder(description, checker)
            if provider and llm:
                builder = LlmBuilder(description, checker, LlmClient(provider, llm, ledger, say))
            write_result = functools.partial(_write_result, benchmark, ledger, clock)
            try:
                if not rounds_done:
                    ledger.set_metadata(
                        "plans", builder.plans([composite.instruction for composite in benchmark.definition.composites])
                    )
                    ledger.set_metadata("families", builder.routes())
                evolution = Evolution(
                    benchmark=benchmark,
                    pretrained=pretrained,
                    plans=ledger.metadata("plans"),
                    families=ledger.metadata("families"),
                    builder=builder,
                    checker=checker,
                    ledger=ledger,
                    budget=budget,
                    learner=learner,
                    selection=keys.selection,
                    sharing=keys.adapters,
                    seed=keys.seed,
                    search=_handoff_search(keys, verbose),
                    say=say,
                )
                for _ in range(rounds_done, keys.rounds + 1):
                    row = evolution.next_round()
                    write_result(None)
                    say(_round_summary(row))
                stopped = "rounds"
            except LimitReached as limit:
                stopped = str(limit)
            write_result(stopped)
        say(f"stopped on {stopped} after {format_duration(clock.read()['wall_s'])}")
        say(f"result: {folder / 'result.json'}\nreport: {folder / 'report.html'}")
    return folder


def _learner(budget: Budget) -> PracticeSettings:
    """Return the PPO that trains the adapters, with the budget's `ppo` settings."""
    if unused := [name for name in budget.ppo if name in UNUSED_PPO_SETTINGS]:
        raise UserError(f"budget.ppo.{unused[0]} has no effect on an adapter; leave it out")
    return cast(PracticeSettings, make_learner(PracticeSettings, budget.ppo, "budget.ppo."))


def _handoff_search(keys: EvolveKeys, verbose: bool) -> Callable[[Path, Path], None] | None:
    """Return a function that searches a bottleneck's task file for a reward, or None if `handoff` is not set."""

    def run(task: Path, out: Path) -> None:
        search(task=task, out=out, budget=str(keys.handoff), learners=["ppo"], seed=keys.seed, verbose=verbose)

    return run if keys.handoff else None


def _write_result(benchmark: LoadedBenchmark, ledger: Ledger, clock: Clock, stopped: str | None) -> None:
    """Write result.json and the report. `stopped` is why the run ended, or None while rounds remain."""
    ledger.set_metadata("clock", seconds := clock.read())
    settings, rounds, instructions = (
        ledger.metadata("settings"),
        ledger.metadata("rounds", []),
        benchmark.definition.instructions,
    )
    steps = {name: sum(row[name] for row in rounds) for name in ("env_steps", "training_steps")}
    tokens, usd = ledger.llm_cost()
    plans = zip(benchmark.definition.composites, ledger.metadata("plans", []), strict=False)
    result = {
        **{name: settings[name] for name in ("task", "method", "llm")},
        "stopped": stopped,
        "rounds": rounds,
        "plans": {composite.instruction: [instructions[i] for i in plan] for composite, plan in plans},
        "families": dict(zip(instructions, ledger.metadata("families", []), strict=False)),
        "cost": steps | {"tokens": tokens, "usd": usd} | {name: seconds[name] for name in ("wall_s", "compile_s")},
        "settings": settings,
        "runtime": describe_runtime(benchmark.env.physics),
    }
    write_json_result(ledger.folder, result)
    write_run_report(ledger)


def _round_summary(row: Row) -> str:
    """Describe a round for the user: its held-out success, each adapter's gain, and the bottlenecks."""
    lines = [
        f"  {lane['adapter']}: gain {lane['gain']:+.0%}, {'registered' if lane['registered'] else 'not registered'}"
        for lane in row["practice"]
    ]
    unseen = "" if row["unseen"] is None else f", unseen {row['unseen']:.1%}"
    bottlenecks = "; ".join(dict.fromkeys(bottleneck["task"] for bottleneck in row["bottlenecks"])) or "none"
    headline = f"round {row['round']}: held-out success: seen {row['seen']:.1%}{unseen}"
    audit = "  the right stage was blamed for {correct} of {failures} held-out failures"
    return "\n".join([headline, *lines, audit.format(**row["attribution"]), f"  bottlenecks: {bottlenecks}"])
