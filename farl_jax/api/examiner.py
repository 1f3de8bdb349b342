"""Implements the `Examiner` of a search, which runs trained policies again and applies rewards to their episodes."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.methods.plan_trainer import PlanTrainer
from farl_jax.population.evaluation import EvaluationSpec
from farl_jax.programs.program import Program, call_end_episode, call_reward, starting_memory
from farl_jax.proposers.examiner import Behaviour, Payments, Picture
from farl_jax.report.film import film
from farl_jax.report.pictures import STRIP_FRAMES, curves_picture, frame_strip
from farl_jax.runs.entries import Entry
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.loading import on_native_mujoco
from farl_jax.tasks.rollouts import Rollouts, Stream

_EPISODES, _PROBE_EPISODES = 16, 32


class RunExaminer:
    """An `Examiner` that runs policies on the first selection episodes, and on native MuJoCo where there is a choice.

    Without `draws`, it makes no pictures. Its latest results are cached, since several prompts show them.
    """

    def __init__(self, trainer: PlanTrainer, probe: Rollouts, draws: bool) -> None:
        self._trainer, self._task, self._draws = trainer, on_native_mujoco(trainer.task), draws
        self._probe = jax.tree.map(lambda x: x[:_PROBE_EPISODES], probe)
        self._played = functools.lru_cache(maxsize=8)(self._play)
        self._entries: dict[str, Entry] = {}
        self._strip = functools.lru_cache(maxsize=16)(self._draw_strip)
        self._payments = functools.lru_cache(maxsize=8)(self._pay)

    def behaviour(self, entry: Entry) -> Behaviour | None:
        self._entries[entry.key] = entry
        return (played := self._played(entry.key)) and played[0]

    def payments(self, reward: str, entry: Entry | None) -> Payments:
        return self._payments(reward, entry and entry.key)

    def frames(self, entry: Entry, episode: int) -> Picture | None:
        return self._strip(entry.key, episode) if self._draws else None

    def curves(self, entry: Entry) -> Picture | None:
        caption = f"Design {entry.design.id} in training: its episodes' outcome and length, and each weighted term."
        return Picture(caption, curves_picture(entry)) if self._draws else None

    def _play(self, key: str) -> tuple[Behaviour, Rollouts] | None:
        trainer, entry = self._trainer, self._entries[key]
        seed = entry.best_lane
        spec = EvaluationSpec(trainer.seed, Stream.SELECTION, _EPISODES, _EPISODES)
        (played,) = trainer.play(self._task, dataclasses.replace(entry, lanes=[entry.lanes[seed]]), spec)
        if played is None:
            return None
        trainer.ledger.set_metadata(
            "study_steps", trainer.ledger.metadata("study_steps", {}) | {key: played.score.steps}
        )
        is_controller = trainer.is_controller(entry.as_trained, played.policy, played.rollouts)
        return Behaviour(seed, Episodes.from_rollouts(played.rollouts), is_controller), played.rollouts

    def _rollouts(self, key: str | None) -> Rollouts:
        return played[1] if key and (played := self._played(key)) else self._probe

    def _pay(self, reward: str, key: str | None) -> Payments:
        program = self._trainer.load_program(reward)
        rollouts = self._rollouts(key)
        terms, stops = (np.asarray(x).swapaxes(0, 1)[rollouts.valid] for x in _apply_reward(program, rollouts.steps))
        return Payments(Episodes.from_rollouts(rollouts), dict(zip(program.terms, terms.T, strict=True)), stops)

    def _draw_strip(self, key: str, episode: int) -> Picture | None:
        rollouts, trainer = self._rollouts(key), self._trainer
        actions = rollouts.steps.action[episode, : rollouts.length[episode]]
        times = np.unique(np.linspace(0, len(actions) - 1, STRIP_FRAMES).round().astype(int))

        def warn(text: str) -> None:
            trainer.callback.on_message(text, "warning")

        if not (frames := film(self._task, trainer.seed, actions, warn, Stream.SELECTION, episode, times)):
            return None
        design, outcome = self._entries[key].design.id, rollouts.outcome[episode]
        caption = f"Design {design} in an episode with the outcome {outcome:.3g}, at the steps {times.tolist()}."
        return Picture(caption, frame_strip(frames))


def _apply_reward(program: Program, steps: Transition) -> tuple[jax.Array, jax.Array]:
    """Map steps [episodes, time] to the terms [time, episodes, terms], and to whether the program ends the episode."""

    def step(memory: jax.Array, transition: Transition) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        terms, after = call_reward(program, transition, memory)
        return after, (terms, call_end_episode(program, transition, memory))

    memory = jnp.tile(jnp.array([starting_memory(program)], jnp.int32), (len(steps.t), 1))
    return jax.lax.scan(step, memory, jax.tree.map(lambda x: np.swapaxes(x, 0, 1), steps))[1]
