"""A `Builder` that asks an LLM for the plans, the routes and the success predicates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from farl_jax.errors import RunError, UserError, unknown
from farl_jax.programs.checker import Checker
from farl_jax.programs.program import Program
from farl_jax.programs.source import ALLOWED_MODULES
from farl_jax.proposers.field_table import field_table
from farl_jax.proposers.llm import ask_and_parse
from farl_jax.proposers.prompting import render
from farl_jax.proposers.providers.client import LlmClient
from farl_jax.proposers.providers.provider import Question
from farl_jax.proposers.reading import find_json, validate_form
from farl_jax.proposers.reply_schemas import Form, NumberedItem
from farl_jax.runs.entries import Refusal
from farl_jax.skills.benchmark import MAX_STAGES
from farl_jax.skills.builder import BenchmarkDescription, checked_predicate


class WrittenPlan(Form):
    stages: list[str]


class Route(NumberedItem):
    task: str
    family: str


class WrittenRoutes(Form):
    routes: list[Route]


class WrittenPredicate(Form):
    code: str


@dataclass(frozen=True)
class LlmBuilder:
    """A `Builder` that checks each of an LLM's replies, and asks again with the cause if it refuses one."""

    brief: BenchmarkDescription
    checker: Checker
    client: LlmClient

    def plans(self, instructions: Sequence[str]) -> list[list[int]]:
        def read(_: int, plan: WrittenPlan) -> list[int]:
            if not 0 < len(plan.stages) <= MAX_STAGES:
                raise UserError(f"a plan must have 1 to {MAX_STAGES} stages, not {len(plan.stages)}")
            return list(map(self._atomic, plan.stages))

        requests = {f"plan{i}": {"plan": instruction} for i, instruction in enumerate(instructions)}
        results = self._ask(requests, WrittenPlan, read)
        return [_require(f"a plan for {text!r}", plan) for text, plan in zip(instructions, results, strict=True)]

    def routes(self) -> list[str]:
        def read(_: int, reply: WrittenRoutes) -> list[str]:
            families = {self._atomic(route.task): route.family for route in reply.routes}
            for i, instruction in enumerate(self.brief.instructions):
                if i not in families:
                    raise UserError(f"the task {instruction!r} has no route")
                if families[i] not in self.brief.families:
                    raise UserError(unknown("family", families[i], self.brief.families))
            return [families[i] for i in sorted(families)]

        return _require("the routes", *self._ask({"routes": {}}, WrittenRoutes, read))

    def predicates(self, atomics: Sequence[int], round_number: int) -> list[Program | Refusal]:
        def read(i: int, reply: WrittenPredicate) -> Program:
            return checked_predicate(reply.code, atomics[i], self.brief, self.checker)

        requests = {f"round{round_number}-predicate{i}": {"predicate": self.brief.instructions[i]} for i in atomics}
        return self._ask(requests, WrittenPredicate, read)

    def _atomic(self, instruction: str) -> int:
        """Return the index of the atomic task that the LLM named, ignoring case and surrounding spaces."""
        known = [text.casefold() for text in self.brief.instructions]
        if (normalised := instruction.strip().casefold()) not in known:
            raise UserError(unknown("atomic task", instruction, self.brief.instructions))
        return known.index(normalised)

    def _ask(self, requests: dict[str, dict[str, str]], form: type[Form], read: Callable[[int, Any], Any]) -> list[Any]:
        """Ask the LLM one question per request, and return each question's result or its last `Refusal`.

        `requests` maps a question's label to the variables of its prompt template. `read(i, reply)` turns the filled
        `form` of question `i` into a result, or raises a `UserError` to refuse it.
        """
        brief, (key,) = self.brief, form.model_fields
        system = render("skills_system.md", brief=brief, fields=field_table(brief.interface, brief.probe))
        questions = [
            Question(label, system, render("skills_request.md", brief=brief, modules=ALLOWED_MODULES, **values), form)
            for label, values in requests.items()
        ]
        results = ask_and_parse(
            self.client, questions, lambda i, reply: [read(i, validate_form(form, find_json(reply, key)))]
        )
        return [attempts[-1] for attempts in results]


def _require(what: str, result: Any) -> Any:
    """Return `result`, or stop the run if it is a refusal. `what` names it in the error message."""
    if isinstance(result, Refusal):
        raise RunError(f"the LLM did not give {what}: {result.cause.rstrip('.')}. Raise llm.repairs, and run again.")
    return result
