"""A method's way to its proposer: ask, check, and send what fails back for repair."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Protocol

from farl_jax.errors import UserError
from farl_jax.population.design import Design
from farl_jax.programs.checker import Checker
from farl_jax.programs.source import meaning_of
from farl_jax.proposers.checking import checked_design
from farl_jax.proposers.direction import reversal
from farl_jax.proposers.inquiry import Inquiry, Suggestion
from farl_jax.proposers.request import Proposal, Repair, Request
from farl_jax.runs.entries import Candidate, Origin, Refusal
from farl_jax.tasks.rollouts import Rollouts


class LimitReached(Exception):
    """The proposer may spend no more. Its message is the run's reason for stopping."""


class Proposer(Protocol):
    @property
    def repairs(self) -> int:
        """How often a refused proposal is sent back."""

    def propose(self, request: Request) -> list[Proposal | Refusal]: ...

    def diagnose(self, inquiry: Inquiry) -> list[Suggestion | Refusal]: ...


class Workshop:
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
            self.learn(design)

    def learn(self, design: Design) -> None:
        self._designs.add(design.id)
        for source in (design.observation, design.reward):
            self._sources.setdefault(meaning_of(source), source)

    def fulfil(self, request: Request) -> list[Candidate]:
        """The new designs that pass."""
        self._activity(f"proposing and checking: {request.operator} x {request.count}")
        parents, candidates = tuple(parent.design.id for parent in request.parents), []
        for answer in self._proposer.propose(request)[: request.count]:
            if isinstance(answer, Refusal):
                self.refusals.append(answer)
            elif passed := self.mended(answer, request, new=True):
                design, proposal = passed
                origin = Origin(request.operator, parents, proposal.rationale, proposal.prediction, proposal.domain)
                candidates.append(Candidate(design, origin))
        return candidates

    def suggestions(self, inquiry: Inquiry) -> list[Suggestion]:
        self._activity(f"diagnosing: {inquiry.role}")
        answers = self._proposer.diagnose(inquiry)[: inquiry.count]
        self.refusals += [answer for answer in answers if isinstance(answer, Refusal)]
        return [answer for answer in answers if isinstance(answer, Suggestion)]

    def mended(self, proposal: Proposal, request: Request, new: bool) -> tuple[Design, Proposal] | None:
        """The design of a proposal, or of its repair. With `new`, one that is already known is refused."""
        for repairs_left in range(self._proposer.repairs, -1, -1):
            found = self._examined(proposal, request, new)
            if isinstance(found, Design):
                self.learn(found)
                return found, proposal
            self.refusals.append(Refusal(found.cause, proposal.reward))
            if not repairs_left:
                break
            again = dataclasses.replace(request, count=1, seed=(*request.seed, len(self.refusals)), repair=found)
            if isinstance(answer := self._proposer.propose(again)[0], Refusal):
                self.refusals.append(answer)
                break
            proposal = answer
        return None

    def _examined(self, proposal: Proposal, request: Request, new: bool) -> Design | Repair:
        try:
            # A program that differs from a known one in comments or layout alone is that program.
            observation, reward = (self._sources.get(meaning_of(s), s) for s in (proposal.observation, proposal.reward))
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
