"""Builds the template variables for the report of a search or a training run. `pages` renders them.

They come from the ledger, so a run has a report while it is still in progress.
"""

import base64
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from farl_jax.designs.results import Checkpoint
from farl_jax.methods.callbacks import LiveCurves
from farl_jax.report.best_so_far import best_so_far
from farl_jax.report.charts import Chart, Series, Value, chart, mean_and_range, sparklines
from farl_jax.report.formatting import format_number, metric_rows
from farl_jax.report.lineage import change, lineage
from farl_jax.report.trade_offs import trade_offs
from farl_jax.runs.damage import DamageError
from farl_jax.runs.entries import Clip, Entry, leaders
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.result import design_row, refusal_rows
from farl_jax.runs.steering import steering
from farl_jax.tasks.interface import Interface

# The (width, height) in pixels of a small chart and of a sparkline.
SMALL, SPARKLINE = (300, 150), (110, 26)
# The limits on the designs in the chart of learning curves and, for the champion's episode, on the observation fields
# that are plotted, the lines per plot and the points per line.
_MAX_CURVES, _MAX_FIELDS, _MAX_LINES, _MAX_POINTS = 6, 11, 6, 150


def search_view(ledger: Ledger, result: Mapping[str, Any] | None, warn: Callable[[str], None]) -> dict[str, Any]:
    """Return the variables for search.html.jinja.

    `result` is the contents of result.json, if there is one. It is ignored if the run has trained more waves since.
    Without it, the highest-ranked design is shown as the champion. If the champion's stored episode is damaged, it is
    left out, and `warn` is called with a message.
    """
    entries, candidates, task = ledger.trainings(), ledger.candidates(), ledger.metadata("task", {})
    result = result if result and len(result["designs"]) == len(entries) else None
    best, outcome = leaders([entry for entry in entries if not entry.final]), task.get("outcome", "outcome")
    try:
        clips = {entry.key: clip for entry in entries if (clip := ledger.clip(entry.key))}
    except DamageError as error:
        clips = {}
        warn(f"cannot read the champion's episode in {error.path}: {error.cause}. The report leaves it out.")
    if result and (row := result["champion"]):
        champion_entries = [e for e in entries if (e.design.id, e.steps, e.status) == (row["id"], row["steps"], "ok")]
        champion_entries = [
            e for e in champion_entries if e.trained_afresh == row.get("final_training", e.trained_afresh)
        ]
        champion = next((e for e in reversed(champion_entries) if e.key in clips), champion_entries[-1])
        best = [champion, *(entry for entry in best if entry.design.id != row["id"])]
    rungs = {steps: [e for e in entries if e.steps == steps] for steps in sorted({e.steps for e in entries})}
    curve = best_so_far({"designs": list(map(design_row, entries))})
    progress = Series("best selection score", [x for x, _ in curve], [y for _, y in curve], style="steps")
    view = {
        "task": task,
        "result": result,
        "entries": entries,
        "candidates": candidates,
        "champion": best[0] if best else None,
        "best_so_far": chart([progress], "training steps", outcome),
        "by_rung": _by_rung(rungs, outcome),
        "curves": chart([_curve(e.design.id, e, _outcome) for e in best[:_MAX_CURVES]], "steps per lane", outcome),
        "funnel": _funnel(rungs, result),
        "metrics": metric_rows(result["outcome"]) if result and result["outcome"] else [],
        "trade_offs": trade_offs(best, SMALL),
        "tables": {steps: _table(rung) for steps, rung in reversed(rungs.items())},
        "hypotheses": [(h, change(h.reference, h.treatment)) for h in ledger.hypotheses()],
        "steering": steering(ledger),
        "refusals": refusal_rows(ledger.refusals()),
    }
    if best:
        view |= _champion_view(best[0], clips.get(best[0].key), task) | {
            "lineage": lineage(best[0].design.id, candidates)
        }
    return view


def live_chart(designs: Sequence[LiveCurves]) -> Chart | None:
    """Return a chart of the training outcomes so far of the leading designs of a wave in progress."""
    curves = {f"{d.design} {d.learner.upper()}": d.outcomes for d in designs[:_MAX_CURVES]}
    series = [Series(label, [x for x, _ in points], [y for _, y in points]) for label, points in curves.items()]
    return chart(series, "steps per lane", "outcome in training")


def _champion_view(champion: Entry, clip: Clip | None, task: Mapping[str, Any]) -> dict[str, Any]:
    """Return the variables about the champion: its reward terms' curves, and its episode as a film and as plots."""

    def term(name: str) -> Chart | None:
        return chart([_curve(name, champion, lambda point: point.terms.get(name))], "steps", size=SMALL)

    return {
        "terms": {name: term(name) for point in champion.results[0].curve[-1:] for name in point.terms},
        "clip": clip,
        "film": clip and clip.film and base64.b64encode(clip.film).decode(),
        "traces": _traces(clip, Interface.from_json(task["interface"])) if clip and task else {},
    }


def _outcome(point: Checkpoint) -> Value:
    return point.outcome


def _curve(label: str, entry: Entry, read: Callable[[Checkpoint], Value]) -> Series:
    """Return an entry's learning curve as the mean and range over seeds. `read` picks the value at a checkpoint."""
    curves = [result.curve for result in entry.results]
    return mean_and_range(
        label, [point.steps for point in max(curves, key=len)], [list(map(read, curve)) for curve in curves]
    )


def _by_rung(rungs: Mapping[int, list[Entry]], outcome: str) -> Chart | None:
    """Return a chart with a dot for each design's score on each rung.

    Within a rung, each learner has a vertical strip, in which its designs lie from left to right in the order trained.
    """
    learners, series = sorted({e.design.learner.name for rung in rungs.values() for e in rung}), []
    for k, learner in enumerate(learners):
        x, shown = list[float](), list[Entry]()
        for i, entries in enumerate(rungs.values()):
            strip = [e for e in entries if e.design.learner.name == learner and e.status == "ok"]
            x += [i - 0.4 + 0.8 * (k + 0.1 + 0.8 * (j + 0.5) / len(strip)) / len(learners) for j in range(len(strip))]
            shown += strip
        notes = [(f"{e.design.id}: {format_number(e.score)}", f"design-{e.design.id}") for e in shown]
        series.append(Series(learner.upper(), x, [e.score for e in shown], style="dots", notes=notes))
    return chart(series, "rung: steps per lane", outcome, names=[f"{steps:,}" for steps in rungs])


def _funnel(rungs: Mapping[int, list[Entry]], result: Mapping[str, Any] | None) -> dict[str, dict[str, float]]:
    """Return the share of episodes that reach each milestone, with a row per rung and one for the champion."""
    rows = {}
    for steps, entries in rungs.items():
        if (scores := [r.score for e in entries for r in e.results if r.score]) and scores[0].milestones:
            rates = {name: statistics.fmean(score.rate(name) for score in scores) for name in scores[0].milestones}
            rows[f"all designs at {steps:,} steps"] = rates
    if rows and result and result["outcome"]:
        rows["the champion, held out"] = result["outcome"]["milestones"]
    return rows


def _table(entries: Sequence[Entry]) -> list[tuple[Entry, Any]]:
    """Return a rung's entries, best first and failed ones last, each with a sparkline of its learning curve."""
    ordered = sorted(entries, key=lambda e: (e.violation, -e.score) if e.status == "ok" else (np.inf, 0))
    return list(zip(ordered, sparklines([_curve("", e, _outcome) for e in ordered], SPARKLINE), strict=True))


def _traces(clip: Clip, interface: Interface) -> dict[str, Chart | None]:
    """Return plots of an episode's actions and of the observation fields that change in it, small fields first."""
    obs, actions = np.concatenate([clip.episode.obs[:1], clip.episode.next_obs]), clip.episode.action
    fields = [
        f
        for f in sorted(interface.fields, key=lambda f: np.size(f.index) > _MAX_LINES)
        if np.ptp(f.read(obs), axis=0).any()
    ]

    def trace(values: np.ndarray) -> Chart | None:
        times = np.unique(np.linspace(0, len(values) - 1, _MAX_POINTS).astype(int))
        style: Any = "steps" if values.dtype.kind == "i" else "line"
        columns = values.reshape(len(values), -1).T
        shown = columns[np.ptp(columns, axis=1) > 0] if len(columns) > _MAX_LINES else columns
        return chart(
            [Series("", times.tolist(), c[times].tolist(), style=style) for c in shown[:_MAX_LINES]], "step", size=SMALL
        )

    return {"action": trace(actions)} | {field.name: trace(field.read(obs)) for field in fields[:_MAX_FIELDS]}
