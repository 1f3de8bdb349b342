"""The `Builder` interface, and the built-in builder, which works by matching words and needs no LLM.

A builder does the parts of SEES that need language. It plans (splits an instruction into atomic tasks), routes (assigns
each atomic task to a family) and writes success predicates. `llm.LlmBuilder` is the other implementation.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from farl_jax.errors import UserError
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import ProgramError
from farl_jax.programs.program import Program
from farl_jax.runs.entries import Refusal
from farl_jax.runs.episodes import Episodes
from farl_jax.skills.bottlenecks import evaluate_predicate
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.induction import induced_predicate
from farl_jax.skills.words import words
from farl_jax.tasks.interface import Interface

_CLAUSES = re.compile(r"[,;.]|\b(?:and|then)\b", re.IGNORECASE)
# A predicate must accept at least this share of its demonstrations' finished frames, and at most this share of their
# first frames.
_SHARE_THRESHOLD = 0.5


@dataclass(frozen=True)
class BenchmarkDescription:
    """All that a builder may know about a benchmark. It omits the composites' stages and the true predicates.

    Attributes:
        scene: The environment in words.
        interface: The observation fields and the action space.
        families: The description of each family, by name.
        instructions: The instructions of the atomic tasks.
        probe: Episodes of random actions.
        frames: The pretraining's demonstrations.
        random_obs: The pretraining's observations under random actions, of shape [atomic tasks, frames, features].
    """

    scene: str
    interface: Interface
    families: dict[str, str]
    instructions: list[str]
    probe: Episodes
    frames: Frames
    random_obs: np.ndarray


class Builder(Protocol):
    """Plans, routes and writes predicates. An atomic task is an index into `BenchmarkDescription.instructions`."""

    def plans(self, instructions: Sequence[str]) -> list[list[int]]:
        """Return, for each composite task's instruction, the atomic tasks that carry it out, in order."""

    def routes(self) -> list[str]:
        """Return the name of each atomic task's family."""

    def predicates(self, atomics: Sequence[int], round_number: int) -> list[Program | Refusal]:
        """Return a checked success predicate for each of `atomics`, or the reason why there is none."""


def checked_predicate(source: str, atomic: int, description: BenchmarkDescription, checker: Checker) -> Program:
    """Check the source of a success predicate for an atomic task, and return it as a program.

    It must pass the checks of any program, accept at least half of the demonstrations' finished frames, and accept at
    most half of their first frames. Otherwise this raises a `ProgramError`.
    """
    program, frames = checker.check(source, "predicate"), description.frames.of(atomic)
    accepted = evaluate_predicate(program, frames.obs)
    if (share := accepted[frames.finished].mean()) < _SHARE_THRESHOLD:
        raise ProgramError(f"it holds in only {share:.0%} of the states in which a demonstration had finished")
    if len(starts := accepted[frames.progress == 0]) and starts.mean() > _SHARE_THRESHOLD:
        raise ProgramError(f"it already holds at the start of {starts.mean():.0%} of the demonstrations")
    return program


@dataclass(frozen=True)
class BuiltinBuilder:
    """A `Builder` that plans and routes by shared words, and fits predicates to the demonstrations."""

    brief: BenchmarkDescription
    checker: Checker

    def plans(self, instructions: Sequence[str]) -> list[list[int]]:
        return [plan_by_words(instruction, self.brief.instructions) for instruction in instructions]

    def routes(self) -> list[str]:
        return [route_by_words(instruction, self.brief.families) for instruction in self.brief.instructions]

    def predicates(self, atomics: Sequence[int], round_number: int) -> list[Program | Refusal]:
        return list(map(self._predicate, atomics))

    def _predicate(self, atomic: int) -> Program | Refusal:
        brief = self.brief
        context = brief.instructions[atomic], brief.instructions, brief.interface.fields
        try:
            source = induced_predicate(*context, brief.frames.of(atomic), brief.random_obs[atomic])
            return checked_predicate(source, atomic, brief, self.checker)
        except UserError as error:
            return Refusal(str(error))


def plan_by_words(instruction: str, atomics: Sequence[str]) -> list[int]:
    """Return a plan with one stage for each clause of `instruction`, as indices into `atomics`.

    A clause means the atomic task with which it shares the most words. If the clause contains "it", a tie goes to the
    task whose other words occur in the latest stages, so that "it" is the object that was named last. A remaining tie
    goes to the task with the fewest words. A clause that matches no task, or is still tied, raises a `UserError`.
    """
    words_by_task, plan = [set(words(text)) for text in atomics], list[int]()
    for clause in filter(words, _CLAUSES.split(instruction)):
        clause_words = set(words(clause))
        ranks = [
            (
                len(task_words & clause_words),
                [len((task_words - clause_words) & words_by_task[i]) for i in reversed(plan)] * _contains_it(clause),
                -len(task_words),
            )
            for task_words in words_by_task
        ]
        if not max(ranks)[0] or ranks.count(max(ranks)) > 1:
            raise UserError(
                f"the built-in planner cannot tell which atomic task {clause.strip()!r} means, in {instruction!r}; "
                "word it as the atomic task is worded, or plan with an LLM"
            )
        plan.append(ranks.index(max(ranks)))
    if not plan:
        raise UserError(f"the instruction {instruction!r} names no atomic task")
    return plan


def _contains_it(clause: str) -> bool:
    return bool(re.search(r"\bit\b", clause, re.IGNORECASE))


def route_by_words(instruction: str, families: dict[str, str]) -> str:
    """Return the family whose name shares the most words with an atomic task's instruction.

    A tie goes to the family whose description has the instruction's first word, which is its verb, and then to the one
    whose description shares the most words with it.
    """
    task_words = words(instruction)

    def rank(family: str) -> tuple[int, ...]:
        name_words, description_words = set(words(family)), set(words(families[family]))
        return (
            len(name_words.intersection(task_words)),
            len(description_words.intersection(task_words[:1])),
            len(description_words.intersection(task_words)),
        )

    if not any(rank(best := max(families, key=rank))):
        raise UserError(f"the built-in router finds no family that shares a word with {instruction!r}; use an LLM")
    return best
