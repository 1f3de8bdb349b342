"""Studies one trained design for an LLM: what its deterministic policy is paid for, what it does, and how it ends."""

from typing import NamedTuple

import numpy as np

from farl_jax.programs.contract import is_summed
from farl_jax.proposers.coordinates import Contrast, contrasts, coordinate_name
from farl_jax.proposers.direction import correlation
from farl_jax.proposers.examiner import Behaviour, Examiner, Payments, Picture
from farl_jax.proposers.request import Evidence
from farl_jax.proposers.term_statistics import (
    Agreement,
    TermStatistics,
    agreement,
    returns,
    rewards,
    term_statistics,
    until_stop,
)
from farl_jax.proposers.time_series import consecutive_rows, sampled_rows
from farl_jax.runs.entries import Entry
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Interface

_CONTRASTS, _CAUSES = 6, 4  # The most coordinates that are named as either.
_MANY_END_EARLY = 0.25  # Ending early is called an exploit only if this share of the episodes do.


class Cause(NamedTuple):
    """A coordinate that, in the last step of `times` episodes that ended early, was beyond its range in other steps."""

    name: str
    times: int
    usual: float
    low: float
    high: float


class Example(NamedTuple):
    """One episode: its index, its outcome and its length, and its `sampled_rows` and `consecutive_rows`."""

    number: int
    outcome: float
    length: int
    table: list[list[str]]
    strings: dict[str, str]


class Study(NamedTuple):
    """What a design's deterministic policy did. prompts/study.md.jinja puts it into words.

    Attributes:
        entry: The design with its results.
        behaviour: The episodes.
        terms: The statistics of each term, and last those of the whole reward.
        agreement: How often the reward pays the better of two episodes more, or None if none is better.
        early: Whether each episode ended before the horizon.
        causes: What was unusual in the last steps of those that did.
        stops: The share of the episodes that the design's own `end_episode` would have ended.
        farmed: The term that gained most, if the policy is paid more than random actions but does no better.
        saving: The mean cost per step that the policy escapes, if many episodes end early although that is worse.
        examples: The best episode, and the worst if it differs.
        contrasts: How the better episodes differ from the worse, by coordinate name, in their first `common` steps.
        common: The length of the shortest episode.
    """

    entry: Entry
    behaviour: Behaviour
    terms: list[TermStatistics]
    agreement: Agreement | None
    early: np.ndarray
    causes: list[Cause]
    stops: float
    farmed: TermStatistics | None
    saving: float | None
    examples: list[Example]
    contrasts: dict[str, Contrast]
    common: int


def study(entry: Entry, evidence: Evidence, examiner: Examiner) -> Study | None:
    """Study a trained design, or return None if its training is hidden from the proposer or its policy cannot run."""
    if not entry.results[0].curve or not (behaviour := examiner.behaviour(entry)):
        return None
    payments, probe = examiner.payments(entry.design.reward, entry), evidence.probe
    episodes, interface = behaviour.episodes, evidence.description.interface
    terms, paid = term_statistics(until_stop(payments), entry.design.weights), rewards(payments, entry.design.weights)
    # Of a very long episode only the start is recorded, and its end is then unknown.
    early = episodes.length < min(evidence.description.horizon, max(1000, episodes.length.max()))
    no_progress = episodes.progress.mean() <= probe.progress.mean() + 1e-9

    def example(number: int) -> Example:
        episode, start = episodes.take(np.array([number])), episodes.starts[number]
        table = sampled_rows(episode, interface, entry.design.reward, paid[start : start + len(episode.obs)])
        return Example(number, episode.outcome[0], len(episode.obs), table, consecutive_rows(episode, interface))

    order = np.lexsort((returns(payments, paid), episodes.progress))
    extremes = [order[-1], order[0]] if np.ptp(episodes.progress) or np.ptp(episodes.length) else [order[-1]]
    common = int(episodes.length.min())
    found = contrasts(_first_steps(episodes, common), _CONTRASTS)
    return Study(
        entry=entry,
        behaviour=behaviour,
        terms=terms,
        agreement=agreement(returns(payments, paid), episodes.progress),
        early=early,
        causes=_causes(episodes, early, interface),
        stops=float(np.mean(returns(payments, payments.stops) > 0)),
        farmed=_farmed(entry, terms, examiner) if no_progress else None,
        saving=_saving(payments, paid, early, probe, no_progress),
        examples=list(map(example, map(int, extremes))),
        contrasts={coordinate_name(interface, contrast.coordinate): contrast for contrast in found},
        common=common,
    )


def pictures(studied: Study, examiner: Examiner, frames: bool, curves: bool) -> list[Picture]:
    """Return those of a study's pictures that are asked for and can be made: its examples, and its learning curves."""
    strips = [examiner.frames(studied.entry, example.number) for example in studied.examples if frames]
    return list(filter(None, [*strips, examiner.curves(studied.entry) if curves else None]))


def _farmed(entry: Entry, terms: list[TermStatistics], examiner: Examiner) -> TermStatistics | None:
    """Return the term that gained most on random actions, if the policy is paid clearly more than those are."""
    *usual, total = term_statistics(until_stop(examiner.payments(entry.design.reward, None)), entry.design.weights)
    gains = {term: term.mean - other.mean for term, other in zip(terms, usual, strict=False) if is_summed(term.name)}
    return max(gains, key=gains.__getitem__) if terms[-1].mean > max(0, total.mean + total.sd / 2) else None


def _first_steps(episodes: Episodes, count: int) -> Episodes:
    """Cut all episodes to their first `count` steps, so that none differs from another merely by lasting longer."""
    steps = (episodes.starts[:, None] + np.arange(count)).ravel()
    arrays = episodes.obs[steps], episodes.action[steps], episodes.next_obs[steps]
    return Episodes(*arrays, np.full_like(episodes.length, count), episodes.outcome, episodes.milestones)


def _causes(episodes: Episodes, early: np.ndarray, interface: Interface) -> list[Cause]:
    """Return the coordinates that most often leave their range in the last step of the `early` episodes."""
    last = (np.cumsum(episodes.length) - 1)[early]
    ends, others = episodes.next_obs[last], np.concatenate([episodes.obs, np.delete(episodes.next_obs, last, axis=0)])
    low, high = others.min(axis=0), others.max(axis=0)
    beyond = (ends < low) | (ends > high)
    counts = beyond.sum(axis=0)
    return [
        Cause(coordinate_name(interface, i), counts[i], np.median(ends[beyond[:, i], i]).item(), low[i], high[i])
        for i in np.argsort(-counts, kind="stable")[:_CAUSES].tolist()
        if counts[i] and counts[i] >= len(last) / 4
    ]


def _saving(
    payments: Payments, paid: np.ndarray, early: np.ndarray, probe: Episodes, no_progress: bool
) -> float | None:
    """Return the cost per step that the policy escapes by failing early, or None if it does not appear to."""
    both, before_last = Episodes.concatenate([payments.episodes, probe]), np.ones(len(paid), bool)
    before_last[np.cumsum(payments.episodes.length) - 1] = False
    early_is_worse = no_progress or correlation(both.length, both.progress) > 0.3
    per_step = float(paid[before_last].mean() if before_last.any() else paid.mean())
    return -per_step if early.mean() >= _MANY_END_EARLY and early_is_worse and per_step < 0 else None
