"""The `evolve` command."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge, Le

from farl_jax.cli.configs import config_of
from farl_jax.cli.display import Display
from farl_jax.cli.pretrain import BUDGET_KEYS, PretrainKeys, evolve_budget
from farl_jax.cli.printing import say
from farl_jax.cli.resume import hold_to_settings
from farl_jax.cli.run import earlier_run, run_folder
from farl_jax.cli.runtime import record_runtime, runtime_row, set_up_jax
from farl_jax.cli.search import search
from farl_jax.cli.settings import Seed, Text, automatic_budget, field_names, split_keys
from farl_jax.errors import UserError
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import CHECK_EPISODES
from farl_jax.proposers.providers import connect
from farl_jax.proposers.providers.exchange import Exchange
from farl_jax.proposers.providers.settings import Llm, LlmSettings, llm_settings, proposer_name, spending
from farl_jax.proposers.workshop import LimitReached
from farl_jax.records import validated
from farl_jax.report.figures import duration
from farl_jax.report.pages import write_run_report
from farl_jax.runs.cost import Clock, running_clock
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.files import write_whole
from farl_jax.runs.ledger import Ledger, open_ledger
from farl_jax.runs.result import write_json_result
from farl_jax.skills.bottlenecks import Selection
from farl_jax.skills.builder import Brief, Builder, BuiltinBuilder
from farl_jax.skills.learner import UNUSED, AdapterPPO
from farl_jax.skills.llm import LlmBuilder
from farl_jax.skills.loading import LoadedBenchmark, load_benchmark
from farl_jax.skills.rounds import Evolution, Row, Sharing
from farl_jax.skills.settings import Budget
from farl_jax.skills.storage import BACKBONE, cached_backbone, load_backbone
from farl_jax.tasks.rollouts import random_rollouts


@dataclass(frozen=True)
class EvolveKeys(PretrainKeys):
    rounds: Annotated[int, Ge(0), Le(100)] = 3
    seed: Seed = 0
    out: Text | None = None
    llm: Llm = "builtin"
    selection: Selection = "bottleneck"
    adapters: Sharing = "family"
    handoff: Text | None = None


def evolve(**given: Any) -> None:
    set_up_jax(given.get("physics"))
    keys, nested = split_keys(EvolveKeys, given, {"budget": BUDGET_KEYS, "llm": field_names(LlmSettings)})
    earlier, llm = earlier_run(keys.out), llm_settings(keys.llm, nested["llm"])
    stored_budget = earlier.settings.get("budget", {}).get("name", automatic_budget(keys.physics))
    budget = evolve_budget(name := stored_budget if keys.budget == "auto" else keys.budget, nested["budget"])
    learner = _learner(budget)
    if keys.handoff:
        config_of("handoff", keys.handoff, folder="budget")
    benchmark = load_benchmark(keys.task, earlier.engine(keys.physics))
    world, folder = benchmark.world, run_folder(keys.out, benchmark.world)
    settings = {
        **{key: value for key, value in vars(keys).items() if key != "out"},
        **{"method": "sees", "task": world.name, "task_file_hash": world.digest, "physics": world.physics},
        "llm_settings": llm.stored() if llm else {},
        "budget": {"name": name, **dataclasses.asdict(budget)},
    }
    builder_name = f"{proposer_name(keys.llm, llm)}{spending(llm)}"
    Display(world).header(f"method sees | backbone {keys.backbone} | builder {builder_name} | budget {name}")
    provider = connect(keys.llm, llm, folder / "manual", say) if llm else None
    with running_clock(earlier.clock) as clock, open_ledger(folder) as ledger:
        settings, done = hold_to_settings(ledger, settings), len(ledger.fact("rounds", []))
        record_runtime(ledger, world.physics)
        say(f"resuming {folder} after round {done - 1}" if done else f"writing to {folder}")
        if not done:
            cached = cached_backbone(benchmark, keys.backbone, budget.pretraining, say)
            write_whole(folder / BACKBONE, cached.read_bytes())
        pretrained, probe = load_backbone(folder / BACKBONE).pretrained, random_rollouts(world, 0, CHECK_EPISODES)
        told = benchmark.definition.scene, world.interface, dict(benchmark.definition.families)
        brief = Brief(*told, benchmark.definition.instructions, Episodes.public(probe), *pretrained[2:])
        with Checker.on(world.interface, probe) as checker:
            builder: Builder = BuiltinBuilder(brief, checker)
            if provider and llm:
                builder = LlmBuilder(brief, checker, Exchange(provider, llm, ledger, say))
            write = functools.partial(_write_result, benchmark, ledger, clock)
            try:
                if not done:
                    ledger.set_fact("plans", builder.plans([c.instruction for c in benchmark.definition.composites]))
                    ledger.set_fact("families", builder.routes())
                evolution = Evolution(
                    benchmark=benchmark,
                    pretrained=pretrained,
                    plans=ledger.fact("plans"),
                    families=ledger.fact("families"),
                    builder=builder,
                    checker=checker,
                    ledger=ledger,
                    budget=budget,
                    learner=learner,
                    selection=keys.selection,
                    sharing=keys.adapters,
                    seed=keys.seed,
                    search=_search(keys),
                    say=say,
                )
                for _ in range(done, keys.rounds + 1):
                    row = evolution.next_round()
                    write(None)
                    say(_summary(row))
                stopped = "rounds"
            except LimitReached as limit:
                stopped = str(limit)
            write(stopped)
        say(f"stopped on {stopped} after {duration(clock.read()['wall_s'])}")
        say(f"result: {folder / 'result.json'}\nreport: {folder / 'report.html'}")


def _learner(budget: Budget) -> AdapterPPO:
    if unused := [name for name in budget.ppo if name in UNUSED]:
        raise UserError(f"budget.ppo.{unused[0]} has no effect on an adapter; leave it out")
    learner = validated(AdapterPPO, budget.ppo, "budget.ppo.")
    learner.check()
    return learner


def _search(keys: EvolveKeys) -> Callable[[Path, Path], None] | None:
    def run(task: Path, out: Path) -> None:
        search(task=task, out=out, budget=keys.handoff, learners=["ppo"], seed=keys.seed)

    return run if keys.handoff else None


def _write_result(benchmark: LoadedBenchmark, ledger: Ledger, clock: Clock, stopped: str | None) -> None:
    """`stopped` is None while rounds remain."""
    ledger.set_fact("clock", seconds := clock.read())
    settings, rounds, names = ledger.fact("settings"), ledger.fact("rounds", []), benchmark.definition.instructions
    steps = {name: sum(row[name] for row in rounds) for name in ("env_steps", "training_steps")}
    tokens, usd = ledger.spent()
    plans = zip(benchmark.definition.composites, ledger.fact("plans", []), strict=False)
    result = {
        **{name: settings[name] for name in ("task", "method", "llm")},
        "stopped": stopped,
        "rounds": rounds,
        "plans": {composite.instruction: [names[i] for i in plan] for composite, plan in plans},
        "families": dict(zip(names, ledger.fact("families", []), strict=False)),
        "cost": steps | {"tokens": tokens, "usd": usd} | {name: seconds[name] for name in ("wall_s", "compile_s")},
        "settings": settings,
        "runtime": runtime_row(benchmark.world.physics),
    }
    write_json_result(ledger.folder, result)
    write_run_report(ledger)


def _summary(row: Row) -> str:
    lines = [
        f"  {lane['adapter']}: gain {lane['gain']:+.0%}, {'registered' if lane['registered'] else 'not registered'}"
        for lane in row["practice"]
    ]
    unseen = "" if row["unseen"] is None else f", unseen {row['unseen']:.1%}"
    bottlenecks = "; ".join(dict.fromkeys(found["task"] for found in row["bottlenecks"])) or "none"
    headline = f"round {row['round']}: held-out success: seen {row['seen']:.1%}{unseen}"
    audit = "  the head blamed the right stage for {correct} of {failures} held-out failures"
    return "\n".join([headline, *lines, audit.format(**row["attribution"]), f"  bottlenecks: {bottlenecks}"])
