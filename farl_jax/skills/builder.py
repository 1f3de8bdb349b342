"""Who plans, routes and writes predicates: the interface, and the built-in one, which matches words."""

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
from farl_jax.skills.bottlenecks import holds
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.induction import induced_predicate
from farl_jax.skills.words import words
from farl_jax.tasks.interface import Interface

_CLAUSES = re.compile(r"[,;.]|\b(?:and|then)\b", re.IGNORECASE)
_LEAST_SHARE = 0.5  # of its demonstrations' ends that a predicate must accept, and of their starts that it must not


@dataclass(frozen=True)
class BenchmarkDescription:
    """All that a builder is told. It holds no composite's stages and none of the benchmark's predicates.

    `probe` has episodes of random actions, and `frames` and `wandering` are the pretraining's.
    """

    scene: str
    interface: Interface
    families: dict[str, str]
    instructions: list[str]
    probe: Episodes
    frames: Frames
    wandering: np.ndarray


class Builder(Protocol):
    """Atomic tasks go by their place in the brief's `instructions`."""

    def plans(self, instructions: Sequence[str]) -> list[list[int]]: ...

    def routes(self) -> list[str]:
        """Each atomic task's family."""

    def predicates(self, atomics: Sequence[int], round_number: int) -> list[Program | Refusal]: ...


def checked_predicate(source: str, atomic: int, brief: BenchmarkDescription, checker: Checker) -> Program:
    """Besides the checks of any program, it must tell most demonstrations' ends from their starts."""
    program, frames = checker.check(source, "predicate"), brief.frames.of(atomic)
    true = holds(program, frames.obs)
    if (share := true[frames.finished].mean()) < _LEAST_SHARE:
        raise ProgramError(f"it holds in only {share:.0%} of the states in which a demonstration had finished")
    if len(starts := true[frames.progress == 0]) and starts.mean() > _LEAST_SHARE:
        raise ProgramError(f"it already holds at the start of {starts.mean():.0%} of the demonstrations")
    return program


@dataclass(frozen=True)
class BuiltinBuilder:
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
        told = brief.instructions[atomic], brief.instructions, brief.interface.fields
        try:
            source = induced_predicate(*told, brief.frames.of(atomic), brief.wandering[atomic])
            return checked_predicate(source, atomic, brief, self.checker)
        except UserError as error:
            return Refusal(str(error))


def plan_by_words(instruction: str, atomics: Sequence[str]) -> list[int]:
    """A stage for each clause: the atomic task with the most words in common. "It" is what was named last."""
    vocabularies, plan = [set(words(text)) for text in atomics], list[int]()
    for clause in filter(words, _CLAUSES.split(instruction)):
        said = set(words(clause))
        ranks = [
            (
                len(own & said),
                [len((own - said) & vocabularies[i]) for i in reversed(plan)] * _refers(clause),
                -len(own),
            )
            for own in vocabularies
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


def _refers(clause: str) -> bool:
    return bool(re.search(r"\bit\b", clause, re.IGNORECASE))


def route_by_words(instruction: str, families: dict[str, str]) -> str:
    """By the words shared with a family's name, then by whether its description has the verb, then any other."""
    said = words(instruction)

    def rank(family: str) -> tuple[int, ...]:
        name, described = set(words(family)), set(words(families[family]))
        return len(name.intersection(said)), len(described.intersection(said[:1])), len(described.intersection(said))

    if not any(rank(best := max(families, key=rank))):
        raise UserError(f"the built-in router finds no family that shares a word with {instruction!r}; use an LLM")
    return best
