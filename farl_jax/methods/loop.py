"""The host loop: ask, train, evaluate, tell, record. It ends with the held-out evaluation."""

import dataclasses
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax

from farl_jax.errors import RunError
from farl_jax.methods.plan import Method, Outlook, Plan
from farl_jax.population.cluster import train_shared
from farl_jax.population.design import NATIVE_REWARD, Lane, Score
from farl_jax.population.evaluation import Trial, score_policies
from farl_jax.population.layout import EngineSettings
from farl_jax.population.snapshot import Snapshot
from farl_jax.population.wave import Wave
from farl_jax.programs.checker import Checker
from farl_jax.programs.program import Program
from farl_jax.programs.source import program_id
from farl_jax.proposers.workshop import LimitReached
from farl_jax.runs.cost import Clock
from farl_jax.runs.entries import Clip, Entry, LaneEntry, Refusal
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.policies import load_sources, policies_of, save_policies
from farl_jax.runs.snapshots import drop_snapshots, load_snapshots, save_snapshots
from farl_jax.tasks.rollouts import Stream
from farl_jax.tasks.task import LoadedTask


class Watcher(Protocol):
    """Hears what the loop is doing."""

    def wave_begins(self, wave: int, outlook: Outlook) -> None: ...

    def activity(self, text: str) -> None: ...

    def trained(self, steps: int, seconds: float) -> None: ...

    def wave_ends(self, entries: list[Entry], refusals: list[Refusal], hypotheses: list[Hypothesis]) -> None: ...


@dataclass(frozen=True)
class HostLoop:
    task: LoadedTask
    ledger: Ledger
    checker: Checker
    clock: Clock
    watcher: Watcher
    seed: int
    settings: EngineSettings
    after_wave: Callable[[], None] = lambda: None

    def run(self, method: Method, minutes: float | None = None) -> str:
        """Train the method's waves. Returns the reason for stopping."""
        while not (reason := method.stopped(self.ledger)):
            wave = len(self.ledger.waves())
            if wave and minutes is not None and self.clock.read()["wall_s"] >= 60 * minutes:
                return "time"
            self.watcher.wave_begins(wave, method.outlook(self.ledger))
            try:
                plan = method.ask(self.ledger)
            except LimitReached as limit:
                return str(limit)
            entries, episodes = self._train(wave, plan)
            hypotheses = method.tell(self.ledger, plan, entries)
            self.ledger.add_wave(plan.steps, entries, plan.refusals, episodes, plan.banked, hypotheses)
            drop_snapshots(self.ledger.folder, but=f"wave{wave}")
            self.ledger.set_fact("clock", clock := self.clock.read())
            self.ledger.set_fact("wave_ends", [*self.ledger.fact("wave_ends", []), clock["wall_s"]])
            self.watcher.wave_ends(self.ledger.entries(), plan.refusals, hypotheses)
            self.after_wave()
        return reason

    def held_out(self, task: LoadedTask, champion: Entry, episodes: int) -> list[Score]:
        """Each seed's score on episodes that nothing was selected by. It runs once a champion and engine.

        The first seed's first episode is kept as the run's clip.
        """
        stored: dict[str, Any] = self.ledger.fact("held_out", {})
        key = f"{champion.key}/{task.physics}"
        if key not in stored or self.ledger.clip(champion.key) is None:
            self.watcher.activity(f"scoring the champion on held-out episodes ({task.physics} physics)")
            lanes = [Lane(champion.as_trained, lane.seed) for lane in champion.lanes]
            policy = policies_of(self.ledger.folder, champion.lanes)
            trial = Trial(self.seed, Stream.HELD_OUT, episodes, recorded=1)
            policies = [jax.tree.map(operator.itemgetter(row), policy) for row in range(len(lanes))]
            # Another engine is compiled for these episodes alone, so it takes no padding.
            settings = self.settings if task is self.task else EngineSettings(self.settings.batching)
            scored = list(filter(None, score_policies(task, lanes, policies, self._traced, trial, settings)))
            if len(scored) < len(lanes):
                raise RunError(f"the champion {champion.design.id} turned non-finite on a held-out episode")
            stored[key] = [dataclasses.asdict(score) for score, _ in scored]
            self.ledger.set_clip(champion.key, Clip(Episodes.public(scored[0][1]).first(0), task.physics))
            self.ledger.set_fact("held_out", stored)
        return [Score(**score) for score in stored[key]]

    def progress(self, steps: int, seconds: float) -> None:
        self.clock.spent_on_lanes(seconds)
        if steps:
            self.watcher.trained(steps, seconds)

    def _train(self, wave: int, plan: Plan) -> tuple[list[Entry], Episodes | None]:
        designs, folder = {candidate.design.id: candidate.design for candidate in plan.candidates}, self.ledger.folder
        lanes = [Lane(design, seed) for design in designs.values() for seed in plan.seeds]
        changes = [plan.course.changes(lane.design.learner, plan.steps) for lane in lanes]
        actual = [Lane(design.with_settings(own), seed) for (design, seed), own in zip(lanes, changes, strict=True)]
        # Until its first wave is done a run may change in any way, so the name says what was being trained.
        about = self.task.digest, self.task.interface.access, self.task.physics, plan.steps, plan.course
        attempt = f"wave{wave}-{program_id(repr(about))}"

        def save(snapshots: dict[int, Snapshot]) -> None:
            save_snapshots(folder, attempt, actual, snapshots)
            self.ledger.set_fact("clock", self.clock.read())

        work = Wave(
            actual,
            plan.steps,
            Trial(self.seed, Stream.SELECTION, plan.episodes, plan.recorded),
            load_sources(folder, designs.values()),
            load_snapshots(folder, f"wave{wave - 1}", lanes),
            frozenset(i for i, lane in enumerate(lanes) if plan.course.goes_on(lane.design, plan.steps)),
            plan.course.ahead,
            load_snapshots(folder, attempt, actual),
            self.settings,
        )
        if work.saved:
            self.watcher.activity(f"{len(work.saved)} of {len(lanes)} lanes go on from where they were saved")
        done: dict[tuple[str, int], LaneEntry] = {}
        episodes: dict[int, Episodes] = {}
        groups = train_shared(self.task, work, self._traced, self.progress, self.watcher.activity, save)
        for number, trained in enumerate(groups):
            save_policies(folder / (name := f"policies/wave{wave}-{number}"), trained.policy)
            for row, (i, result) in enumerate(zip(trained.members, trained.results, strict=True)):
                done[lanes[i].design.id, lanes[i].seed] = LaneEntry(lanes[i].seed, result, name, row, changes[i])
            episodes |= {i: Episodes.public(rollouts) for i, rollouts in trained.rollouts.items() if plan.recorded}
            save_snapshots(folder, f"wave{wave}", lanes, trained.snapshots)
        entries = [
            Entry(wave, d, origin, plan.steps, [done[d.id, seed] for seed in plan.seeds], plan.purposes.get(d.id, ""))
            for d, origin in plan.candidates
        ]
        return entries, Episodes.joined([episodes[i] for i in sorted(episodes)]) if episodes else None

    def _traced(self, source: str) -> Program:
        # Only a user can put this source in a withheld run: as a proposal it has failed the check by now.
        return self.checker.check(source, "control" if source == NATIVE_REWARD else "program")
