"""The host loop, which asks a strategy for each wave, trains and scores it, and records it in the ledger.

`farl_jax.api` builds one loop per run, and also uses it for the final training and to score the champion on
held-out episodes.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from farl_jax.designs.results import Score
from farl_jax.errors import RunError
from farl_jax.methods.final import (
    best_seeds,
    final_failure,
    final_plan,
    final_settings,
    fresh_seeds,
    size_for,
    stored_round,
)
from farl_jax.methods.method import Strategy
from farl_jax.methods.plan import FinalSize, RunProgress
from farl_jax.methods.plan_trainer import PlanTrainer
from farl_jax.population import copying
from farl_jax.population.evaluation import EvaluationSpec
from farl_jax.proposers.proposer import CheckedProposer, LimitReached, Proposer
from farl_jax.runs.entries import Clip, Entry
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.policies import unreadable_policies
from farl_jax.runs.snapshots import drop_snapshots, final_folder, wave_folder
from farl_jax.tasks.rollouts import Stream
from farl_jax.tasks.stability import instability_advice
from farl_jax.tasks.task import LoadedTask


@dataclass(frozen=True)
class HostLoop(PlanTrainer):
    """Carries out a strategy's plans on one task.

    Attributes:
        after_wave: Called after each wave has been stored.
    """

    after_wave: Callable[[], None] = lambda: None

    def run(self, strategy: Strategy, proposer: Proposer, minutes: float | None = None) -> str:
        """Train waves until the strategy stops, `minutes` have passed or the proposer reaches one of its limits.

        Returns:
            The reason for stopping.
        """
        for error in unreadable_policies(self.ledger.folder, self.ledger.trainings()):
            warning = f"cannot read {error.path}: {error.cause}. The run will stop if it needs one of these policies"
            self.callback.on_message(f"{warning}, for its champion or for a relay.", "warning")
        while not (reason := strategy.stop_reason(self.ledger)):
            wave = len(self.ledger.waves())
            if wave and minutes is not None and self.clock.read()["wall_s"] >= 60 * minutes:
                return "time"
            progress, final = strategy.progress(self.ledger), strategy.final_training()
            if final:
                progress = RunProgress(progress.waves + len(final.rounds), progress.steps_left + final.cost)
            self.callback.on_wave_start(wave, progress)
            known_designs = [design for design, _ in self.ledger.candidates().values()]
            checked_proposer = CheckedProposer(
                proposer, self.checker, strategy.setup.probe, known_designs, self.callback.on_status
            )
            try:
                plan = strategy.ask(self.ledger, checked_proposer)
            except LimitReached as limit:
                return str(limit)
            entries, episodes = self._train(wave, plan, wave_folder(wave), self._resumable(strategy), self.settings)
            if any(e.status == "nonfinite_simulator" for e in entries) and (advice := instability_advice(self.task)):
                self.callback.on_message(f"the task gave a non-finite value in training{advice}", "warning")
            hypotheses = strategy.tell(self.ledger, plan, entries)
            self.ledger.add_wave(plan.steps, entries, checked_proposer.refusals, episodes, plan.banked, hypotheses)
            self._drop_snapshots(strategy)
            self.ledger.set_metadata("clock", clock := self.clock.read())
            self.ledger.set_metadata("wave_ends", [*self.ledger.metadata("wave_ends", []), clock["wall_s"]])
            self.callback.on_wave_end(self.ledger.entries(), checked_proposer.refusals, hypotheses)
            self.after_wave()
        return reason

    def deliver(self, strategy: Strategy, may_train: bool = True) -> Entry | None:
        """Return the entry whose policies the run delivers, or None if no design has trained without a fault.

        It is the final training of the strategy's finalist. That is carried out here, unless the ledger already holds
        it, `may_train` is false, or the strategy was cut short by a limit on time, money or tokens. If there is no
        final training, or it fails, the result is the champion's own entry.
        """
        champion, size = strategy.champion(self.ledger), strategy.final_training()
        if champion is None or size is None or champion.trained_afresh:
            return champion
        finalist = strategy.finalist(self.ledger) or champion
        size = size_for(finalist, size, self.task)
        final = stored_round(self.ledger.finals(), finalist, size.steps, size.seeds)
        if final is None and may_train and strategy.stop_reason(self.ledger):
            final = self._train_final(strategy, finalist, size)
        if final and (failure := final_failure(final, champion)):
            warning = f"the final training of {finalist.design.id} failed ({failure})"
            self.callback.on_message(f"{warning}, so the result is that of the policies that were selected", "warning")
            return champion
        return final or champion

    def held_out(self, task: LoadedTask, champion: Entry, episodes: int, shown: int = 0) -> list[Score]:
        """Return the score of each of the champion's seeds on held-out episodes, which selection never uses.

        The scores are computed once per champion and physics engine, and then read from the ledger. The first episode
        of the seed with the index `shown` is stored as the run's clip, and whether that seed is a controller is noted.
        """
        stored: dict[str, Any] = self.ledger.metadata("held_out", {})
        key = f"{champion.key}/{task.physics}"
        if key not in stored or self.ledger.clip(champion.key) is None:
            self.callback.on_status(f"scoring the champion on held-out episodes ({task.physics} physics)")
            spec = EvaluationSpec(self.seed, Stream.HELD_OUT, episodes, recorded=copying.EPISODES)
            played = list(filter(None, self.play(task, champion, spec)))
            if len(played) < len(champion.lanes):
                raise RunError(f"the champion {champion.design.id} turned non-finite on a held-out episode")
            stored[key] = [dataclasses.asdict(seed.score) for seed in played]
            policy, _, rollouts = played[shown]
            label = {champion.key: self.is_controller(champion.as_trained, policy, rollouts)}
            self.ledger.set_metadata("controllers", self.ledger.metadata("controllers", {}) | label)
            self.ledger.set_clip(champion.key, Clip(Episodes.from_rollouts(rollouts).first(0), task.physics))
            self.ledger.set_metadata("held_out", stored)
        return [Score(**score) for score in stored[key]]

    def _train_final(self, strategy: Strategy, champion: Entry, size: FinalSize) -> Entry:
        """Carry out the rounds of the final training that the ledger does not hold yet, and return the last's entry."""
        wave, entries, done = len(self.ledger.waves()), self.ledger.entries(), list[Entry]()
        for number, (steps, count) in enumerate(size.rounds):
            if stored := stored_round(self.ledger.finals(), champion, steps, count):
                done = [stored]
                continue
            steps_left = steps * count + sum(size.round_costs[number + 1 :])
            self.callback.on_wave_start(wave + number, RunProgress(wave + len(size.rounds), steps_left))
            which = f"with its best {count} seeds" if done else "from scratch on fresh seeds"
            self.callback.on_status(f"the final training of {champion.design.id}, {which}")
            seeds = best_seeds(done[0], count) if done else fresh_seeds(self.seed, entries, count)
            envs, name = champion.design.learner.envs * size.envs_factor, final_folder(champion.design, steps, count)
            settings = final_settings(self.settings, self.task, envs, size._replace(steps=steps, seeds=count))
            (trained,), _ = self._train(wave, final_plan(champion, size, steps, seeds), name, done, settings)
            done = [dataclasses.replace(trained, final=True)]
            self.ledger.add_final(done[0])
            self._drop_snapshots(strategy, keep=done)
            self.ledger.set_metadata("clock", self.clock.read())
            self.callback.on_wave_end([*entries, *done], [], [])
        return done[0]

    def _resumable(self, strategy: Strategy) -> list[Entry]:
        """Return the entries whose snapshots are kept: those that the strategy names, and the last wave's."""
        last = len(self.ledger.waves()) - 1
        named = sorted(strategy.resumable_entries(self.ledger), key=lambda entry: entry.wave)
        return [*named, *(entry for entry in self.ledger.entries() if entry.wave == last)]

    def _drop_snapshots(self, strategy: Strategy, keep: Sequence[Entry] = ()) -> None:
        """Delete all snapshots but those of `keep` and those that a later wave may need, and note which are left."""
        self.ledger.set_metadata("snapshots", drop_snapshots(self.ledger.folder, [*self._resumable(strategy), *keep]))
