"""The `Proposer` interface, and `CheckedProposer`, through which a method calls a proposer.

`CheckedProposer` asks for proposals, checks each one, and sends those that fail back for repair.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar, runtime_checkable

from farl_jax.designs.design import Design
from farl_jax.errors import UserError
from farl_jax.programs.checker import Checker
from farl_jax.programs.source import semantic_id
from farl_jax.proposers.checking import checked_design
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.direction import reversed_terms_on_probe
from farl_jax.proposers.request import Proposal, Repair, Request
from farl_jax.runs.entries import Candidate, Origin, Refusal
from farl_jax.tasks.rollouts import Rollouts

# The most designs that a method asks for in one request, so that one LLM reply can hold them all.
MAX_DESIGNS_PER_REQUEST = 8
Answer = TypeVar("Answer")
# A design that passed the checks, and the proposal that it was made from.
Passed = tuple[Design, Proposal]
Drafts = dict[Request, list[Passed]]


class LimitReached(Exception):
    """The proposer has reached its limit on money or tokens. The message becomes the run's reason for stopping."""


class Proposer(Protocol):
    """The interface of whatever writes designs for a search.

    A proposer returns programs as source text, and they are checked in the worker process just as an LLM's are. A class
    that inherits from this one needs only `propose`. A resumed run repeats the requests of the wave that was
    interrupted, so the same request should get the same answer; seed any randomness with `Request.seed`.

    Attributes:
        repairs: How many times a refused proposal is sent back, as a request whose `repair` holds the cause.
    """

    repairs: int = 0

    def propose(self, requests: Sequence[Request]) -> list[list[Proposal | Refusal]]:
        """Write the designs that the requests ask for.

        Args:
            requests: Independent requests, which may be answered concurrently.

        Returns:
            One list for each request, in the same order, with up to `request.count` proposals. A `Refusal` in a list
                records why a proposal could not be written.
        """

    def diagnose(self, requests: Sequence[DiagnosisRequest]) -> list[list[Suggestion | Refusal]]:
        """Suggest why trained designs fall short, each time with a change that FARL can test.

        Args:
            requests: Independent requests, each with reports on the designs to explain.

        Returns:
            One list for each request, in the same order, with up to `count` suggestions. A `Refusal` in a list records
                why a suggestion could not be made. By default the lists are empty.
        """
        return [[] for _ in requests]


@runtime_checkable
class Reviser(Protocol):
    """What the LLM proposer can do besides. `LlmProposer` describes it."""

    together: bool

    def send_with_next(self, inquiries: Sequence[DiagnosisRequest]) -> None: ...

    def revise(self, drafts: Sequence[tuple[Proposal, Request]]) -> tuple[dict[int, Proposal], list[Refusal]]: ...


class CheckedProposer:
    """A wrapper around a proposer that returns only designs which pass the checks. Each wave gets a new one.

    The `known` designs are those that a new proposal must not repeat. The `probe` is used to detect reversed rewards,
    and `activity` is called with a line of text that says what the proposer is doing.

    Attributes:
        checker: The checker that traces programs in the worker process.
        refusals: Everything that was refused during the wave, with the causes.
    """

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
        self._known_ids: set[str] = set()
        self._known_sources: dict[str, str] = {}
        for design in known:
            self.remember_design(design)

    def remember_design(self, design: Design) -> None:
        """Record a design and its programs as known, so that a later proposal that repeats it is recognised."""
        self._known_ids.add(design.id)
        for source in (design.observation, design.reward):
            self._known_sources.setdefault(semantic_id(source), source)

    @property
    def overlaps(self) -> bool:
        """Whether the proposer revises its drafts, and saves time by answering several kinds of request at once."""
        return isinstance(self._proposer, Reviser) and self._proposer.together

    def propose(self, requests: Sequence[Request]) -> list[list[Candidate]]:
        """Return, for each request, the new designs that pass the checks at once or after repair."""
        return self.review(self.draft(requests))

    def draft(self, requests: Sequence[Request], alongside: Sequence[DiagnosisRequest] = ()) -> Drafts:
        """Take the first half of `propose`: ask for designs, and check and repair them.

        Args:
            requests: The requests for designs.
            alongside: Requests that the next call of `diagnose` will make. An LLM gets them at the same time.

        Returns:
            The drafts, to pass to `review`.
        """
        drafts: Drafts = {request: [] for request in requests}
        if not requests:
            return drafts
        self._activity(f"proposing and checking: {', '.join(f'{r.operator} x {r.count}' for r in requests)}")
        if isinstance(self._proposer, Reviser):
            self._proposer.send_with_next(alongside)
        written = [
            (proposal, request)
            for request, answers in zip(requests, self._proposer.propose(requests), strict=True)
            for proposal in self._record_refusals(answers)[: request.count]
        ]
        for (original, request), passed in zip(written, self.check_and_repair(written, new=True), strict=True):
            if passed:
                drafts[request].append((passed[0], dataclasses.replace(passed[1], rating=original.rating)))
        return drafts

    def review(self, drafts: Drafts, alongside: Sequence[DiagnosisRequest] = ()) -> list[list[Candidate]]:
        """Take the second half of `propose`: let an LLM revise its drafts once. A revision that fails is dropped.

        Args:
            drafts: The result of `draft`.
            alongside: As for `draft`.

        Returns:
            The new designs of each request.
        """
        places = [(request, i) for request, passed in drafts.items() for i in range(len(passed))]
        final = {request: list(passed) for request, passed in drafts.items()}
        if places and self.overlaps and isinstance(self._proposer, Reviser):
            self._proposer.send_with_next(alongside)
            revisions, refusals = self._proposer.revise([(drafts[request][i][1], request) for request, i in places])
            self.refusals += refusals
            checked = self.check_and_repair([(revised, places[k][0]) for k, revised in revisions.items()], new=True)
            for (request, i), passed in zip((places[k] for k in revisions), checked, strict=True):
                final[request][i] = passed or final[request][i]

        def candidate(request: Request, design: Design, proposal: Proposal) -> Candidate:
            parents = tuple(parent.design.id for parent in request.parents)
            stated = proposal.rationale, proposal.prediction, proposal.domain, proposal.rating
            return Candidate(design, Origin(request.operator, parents, *stated))

        return [[candidate(request, *pair) for pair in passed] for request, passed in final.items()]

    def diagnose(self, requests: Sequence[DiagnosisRequest]) -> list[list[Suggestion]]:
        """Return up to `count` suggestions for each request. The changes that they suggest are not checked here."""
        self._activity(f"diagnosing: {', '.join(inquiry.role for inquiry in requests)}")
        answers = zip(requests, self._proposer.diagnose(requests), strict=True)
        return [self._record_refusals(suggestions)[: inquiry.count] for inquiry, suggestions in answers]

    def check_and_repair(self, drafts: Sequence[tuple[Proposal, Request]], new: bool) -> list[Passed | None]:
        """Check proposals, and send those that fail back to the proposer up to `repairs` times.

        Args:
            drafts: Each proposal with the request that it answers.
            new: Whether to refuse a design that is already known.

        Returns:
            For each draft, the design and the (perhaps repaired) proposal that gave it, or None if no attempt passed.
        """
        passed: list[Passed | None] = [None] * len(drafts)
        pending = {i: proposal for i, (proposal, _) in enumerate(drafts)}
        for attempt in range(1, self._proposer.repairs + 2):
            repairs = {}
            for i, proposal in pending.items():
                request = drafts[i][1]
                if isinstance(result := self._check_proposal(proposal, request, new), Design):
                    self.remember_design(result)
                    passed[i] = result, proposal
                else:
                    self.refusals.append(Refusal(result.cause, proposal.reward))
                    repairs[i] = dataclasses.replace(request, count=1, seed=(*request.seed, i, attempt), repair=result)
            if not repairs or attempt > self._proposer.repairs:
                break
            answers = zip(repairs, self._proposer.propose(list(repairs.values())), strict=True)
            pending = {i: proposal for i, answer in answers for proposal in self._record_refusals(answer)[:1]}
        return passed

    def _record_refusals(self, answers: list[Answer | Refusal]) -> list[Answer]:
        """Add the refusals among the answers to `refusals`, and return the other answers."""
        self.refusals += [answer for answer in answers if isinstance(answer, Refusal)]
        return [answer for answer in answers if not isinstance(answer, Refusal)]

    def _check_proposal(self, proposal: Proposal, request: Request, new: bool) -> Design | Repair:
        """Return the proposal's design, or a `Repair` if it is invalid, is a repeat, or has a reversed reward."""
        try:
            # A program that differs from a known one only in comments or layout is replaced by the known source.
            observation, reward = (
                self._known_sources.get(semantic_id(s), s) for s in (proposal.observation, proposal.reward)
            )
            canonical = dataclasses.replace(proposal, observation=observation, reward=reward)
            design = checked_design(canonical, request, self.checker)
        except UserError as error:
            return Repair(proposal, str(error))
        if new and design.id in self._known_ids:
            return Repair(proposal, f"the search already has this design, as {design.id}; write another", repeated=True)
        if reward not in self._known_sources.values() and (
            terms := reversed_terms_on_probe(self.checker.check(reward), design.weights, self._probe)
        ):
            cause = "under random actions, episodes with a worse outcome are paid more"
            return Repair(proposal, f"the reward's direction is reversed: {cause}, by {', '.join(terms)}", terms)
        return design
