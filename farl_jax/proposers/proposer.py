"""A method's way to its proposer: ask, check, and send what fails back for repair."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from farl_jax.designs.design import Design
from farl_jax.errors import UserError
from farl_jax.programs.checker import Checker
from farl_jax.programs.source import semantic_id
from farl_jax.proposers.checking import checked_design
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.direction import reversal
from farl_jax.proposers.request import Proposal, Repair, Request
from farl_jax.runs.entries import Candidate, Origin, Refusal
from farl_jax.tasks.rollouts import Rollouts

LARGEST_REQUEST = 8  # designs, so that one LLM reply holds them all
Answer = TypeVar("Answer")
Passed = tuple[Design, Proposal]


class LimitReached(Exception):
    """The proposer may spend no more. Its message is the run's reason for stopping."""


class Proposer(Protocol):
    """Writes designs. Its programs are text, and are checked in the worker like an LLM's.

    A class that inherits from this one needs only `propose`. A resumed run asks again for the wave that was
    interrupted, so the same request should get the same answer; `Request.seed` is there to seed any randomness.

    Attributes:
        repairs: How often a refused proposal is sent back, as a request whose `repair` has the cause.
    """

    repairs: int = 0

    def propose(self, requests: Sequence[Request]) -> list[list[Proposal | Refusal]]:
        """Return a list of up to `request.count` proposals for each request. They may be answered concurrently."""

    def diagnose(self, inquiries: Sequence[DiagnosisRequest]) -> list[list[Suggestion | Refusal]]:
        """Return, for each request, explanations of why its designs fall short. FARL tests them."""
        return [[] for _ in inquiries]


class CheckedProposer:
    """Serves one wave, and keeps its `refusals`. The `known` designs are those that a proposal must not repeat."""

    def __init__(
        self,
        proposer: Proposer,
        checker: Checker,
        probe: Rollouts,
        known: Iterable[Design] = (),
        activity: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._proposer, self.checker, self._probe, self._activity = proposer, checker, probe, activity
        self.refusals: list[Refusal] = []
        self._designs: set[str] = set()
        self._sources: dict[str, str] = {}
        for design in known:
            self.remember_design(design)

    def remember_design(self, design: Design) -> None:
        self._designs.add(design.id)
        for source in (design.observation, design.reward):
            self._sources.setdefault(semantic_id(source), source)

    def propose(self, requests: Sequence[Request]) -> list[list[Candidate]]:
        """For each request, the new designs that pass."""
        if not requests:
            return []
        self._activity(f"proposing and checking: {', '.join(f'{r.operator} x {r.count}' for r in requests)}")
        drafts = [
            (proposal, request)
            for request, answers in zip(requests, self._proposer.propose(requests), strict=True)
            for proposal in self._usable(answers)[: request.count]
        ]
        candidates: dict[Request, list[Candidate]] = {request: [] for request in requests}
        for (first, request), passed in zip(drafts, self.check_and_repair(drafts, new=True), strict=True):
            if passed:
                (design, told), parents = passed, tuple(parent.design.id for parent in request.parents)
                origin = Origin(request.operator, parents, told.rationale, told.prediction, told.domain, first.rating)
                candidates[request].append(Candidate(design, origin))
        return list(candidates.values())

    def diagnose(self, inquiries: Sequence[DiagnosisRequest]) -> list[list[Suggestion]]:
        self._activity(f"diagnosing: {', '.join(inquiry.role for inquiry in inquiries)}")
        answers = zip(inquiries, self._proposer.diagnose(inquiries), strict=True)
        return [self._usable(found)[: inquiry.count] for inquiry, found in answers]

    def check_and_repair(self, drafts: Sequence[tuple[Proposal, Request]], new: bool) -> list[Passed | None]:
        """The design of each proposal, or of its repair. With `new`, one that is already known is refused."""
        passed: list[Passed | None] = [None] * len(drafts)
        pending = {i: proposal for i, (proposal, _) in enumerate(drafts)}
        for attempt in range(1, self._proposer.repairs + 2):
            repairs = {}
            for i, proposal in pending.items():
                request = drafts[i][1]
                if isinstance(found := self._examined(proposal, request, new), Design):
                    self.remember_design(found)
                    passed[i] = found, proposal
                else:
                    self.refusals.append(Refusal(found.cause, proposal.reward))
                    repairs[i] = dataclasses.replace(request, count=1, seed=(*request.seed, i, attempt), repair=found)
            if not repairs or attempt > self._proposer.repairs:
                break
            answers = zip(repairs, self._proposer.propose(list(repairs.values())), strict=True)
            pending = {i: proposal for i, found in answers for proposal in self._usable(found)[:1]}
        return passed

    def _usable(self, answers: list[Answer | Refusal]) -> list[Answer]:
        self.refusals += [answer for answer in answers if isinstance(answer, Refusal)]
        return [answer for answer in answers if not isinstance(answer, Refusal)]

    def _examined(self, proposal: Proposal, request: Request, new: bool) -> Design | Repair:
        try:
            # A program that differs from a known one in comments or layout alone is that program.
            observation, reward = (
                self._sources.get(semantic_id(s), s) for s in (proposal.observation, proposal.reward)
            )
            same = dataclasses.replace(proposal, observation=observation, reward=reward)
            design = checked_design(same, request, self.checker)
        except UserError as error:
            return Repair(proposal, str(error))
        if new and design.id in self._designs:
            return Repair(proposal, f"the search already has this design, as {design.id}; write another", repeated=True)
        if reward not in self._sources.values() and (
            terms := reversal(self.checker.check(reward), design.weights, self._probe)
        ):
            cause = "under random actions, episodes with a worse outcome are paid more"
            return Repair(proposal, f"the reward's direction is reversed: {cause}, by {', '.join(terms)}", terms)
        return design
