"""The callback that prints a run's progress, and the champion's programs at the end.

On a terminal it shows a live panel. Elsewhere, such as in a log file, it prints plain lines.
"""

import time
from collections.abc import Sequence
from typing import Any, Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from farl_jax.console.printing import console, plain
from farl_jax.console.time_left import TimeLeft
from farl_jax.errors import printable
from farl_jax.learners import Learner
from farl_jax.methods.callbacks import Callback, Level, LiveCurves
from farl_jax.methods.plan import RunProgress
from farl_jax.report.formatting import broken_limits, format_duration, format_number, metric_lines
from farl_jax.runs.entries import Entry, Refusal, leaders
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.result import Result

_LEADERS = 5  # The number of top designs in the live panel.
_STYLES = {"heading": "bold", "info": "", "notice": "yellow", "warning": "yellow"}
_PLAIN_SECONDS = 20.0  # The time between progress lines when there is no live panel.


class Display(Callback):
    """Prints a run's progress. As a context manager, it removes its live panel on exit."""

    def __init__(self) -> None:
        self._console, self._outcome_name = console(), ""
        # `_wave` counts from 1, and is 0 between waves.
        self._wave, self._progress, self._activity = 0, RunProgress(0, 0), ""
        self._leaders: list[Entry] = []
        self._training: Sequence[LiveCurves] = ()
        # The steps trained before this wave and up to this moment, and a moving average of the steps per second.
        self._steps_before, self._steps, self._rate = 0, 0, 0.0
        self._last_line_at, self._time_left = 0.0, TimeLeft()
        animated = self._console.is_terminal and not self._console.is_dumb_terminal
        self._live = Live(console=self._console, get_renderable=self._panel, transient=True) if animated else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def on_message(self, text: str, level: Level = "info") -> None:
        self._line(f"warning: {text}" if level == "warning" else text, _STYLES[level])

    def on_run_start(self, ledger: Ledger) -> None:
        finished_waves, self._leaders = len(ledger.waves()), leaders(ledger.entries())[:_LEADERS]
        self._outcome_name = ledger.metadata("task")["outcome"]
        self._line(
            f"resuming {ledger.folder} after wave {finished_waves}" if finished_waves else f"writing to {ledger.folder}"
        )

    def on_wave_start(self, wave: int, progress: RunProgress) -> None:
        self._wave, self._progress, self._steps_before = wave + 1, progress, self._steps
        self._time_left.on_wave_start(wave, progress)

    def on_training_start(self, steps: int, learners: Sequence[Learner], starts: Sequence[int]) -> None:
        self._time_left.on_training_start(steps, learners, starts)

    def on_status(self, text: str) -> None:
        self._activity = text
        if self._live:
            self._live.start()
        else:
            self._line(f"{self._wave_prefix()}{text}")

    def on_steps(self, steps: int, seconds: float) -> None:
        if self._steps == self._steps_before:
            self._last_line_at = time.monotonic()  # A wave's first chunk is too short to give a reliable speed.
        self._steps += steps
        self._time_left.on_steps(steps, seconds)
        self._rate = 0.7 * (self._rate or steps / seconds) + 0.3 * steps / seconds
        if not self._live and time.monotonic() - self._last_line_at > _PLAIN_SECONDS:
            curves = "".join(f" | {design.design} {self._curve(design)}" for design in self._training[:3])
            self._line(f"{self._wave_prefix()}{self._speed()}{curves}")

    def on_curves(self, designs: Sequence[LiveCurves]) -> None:
        self._training = [design for design in designs if design.outcomes][:_LEADERS]

    def on_wave_end(self, entries: list[Entry], refusals: list[Refusal], hypotheses: list[Hypothesis]) -> None:
        self._training = ()
        self._time_left.on_wave_end(entries, refusals, hypotheses)
        self._leaders = leaders([entry for entry in entries if not entry.final])[:_LEADERS]
        final = entries[-1] if entries and entries[-1].final else None  # A round of the final training has one entry.
        trained = [final] if final else [entry for entry in entries if entry.wave == self._wave - 1]
        for refusal in refusals:
            self._line(f"{self._wave_prefix()}refused a proposal: {refusal.cause[:500]}", "dim")
        for entry in trained:
            if entry.status != "ok":
                self._line(f"{self._wave_prefix()}design {entry.design.id} failed: {entry.status}", "yellow")
        for hypothesis in hypotheses:
            if hypothesis.tests and not (hypothesis.inherited and self._wave == 1):
                self._line(f"{self._wave_prefix()}{hypothesis.state}: {_finding(hypothesis)}")
        best = ", ".join(f"{entry.design.id} {_score(entry)}" for entry in self._leaders[:3])
        done = f"{len(final.lanes)} final seeds" if final else f"{len(trained)} designs"
        self._line(f"{self._wave_prefix()}{done} done | {self._rate:,.0f} steps/s | leaders: {best or 'none'}")
        self._wave = 0

    def on_run_end(self, result: Result) -> None:
        self.__exit__()
        if result.champion is None or result.outcome is None:
            return
        champion, cost = result.champion, result.cost
        for path in (result.out / champion[name] for name in ("observation", "reward")):
            self._line(f"\n{path}", "bold")
            code = printable(path.read_text(encoding="utf-8").strip())
            self._console.print(
                Syntax(code, "python", word_wrap=True) if self._live else Text(code), soft_wrap=not self._live
            )
        if champion["weights"]:
            self._line(f"terms multiplied by {champion['weights']}")
        aids = f"{champion['exploration']} exploration" + (", with a relay in training" if champion["relay"] else "")
        learner, steps = champion["learner"].upper(), champion["steps"]
        seeds, started = len(result.outcome["seeds"]), champion["started_seeds"]
        chosen = f"the best {seeds} of {started} " if started > seeds else ""
        fresh = f" on {chosen}fresh seeds" if champion["final_training"] else ""
        self._line(f"\nchampion {champion['id']}: {learner}, {aids}, {steps:,} steps{fresh}", "bold")
        self._line(f"held-out {self._outcome_name}: {_outcome(result.outcome)}", "bold green")
        for line in metric_lines(result.outcome):
            self._line(line)
        if broken := broken_limits(result.outcome):
            self.on_message(f"on held-out episodes, the champion breaks the limits of {', '.join(broken)}", "warning")
        if champion["controller"]:
            self.on_message(
                "the champion is a controller: its observation program computes the actions, and the policy copies "
                "them. Search with controllers=false to rule such designs out",
                "warning",
            )
        if result.policy and seeds > 1:
            policy, verdict = result.policy, "within" if result.policy["feasible"] else "outside"
            limits = f", {verdict} the limits" if result.outcome["limits"] else ""
            self._line(
                f"the delivered policy is seed {policy['seed']}, the best in selection: "
                f"{format_number(policy['mean'])} held out{limits}"
            )
        if result.native_outcome:
            self._line(f"the same policies on native MuJoCo: {_outcome(result.native_outcome)}")
        llm_cost = f", {cost['tokens']:,} tokens, ${cost['usd']:.2f}" if cost["tokens"] else ""
        self._line(
            f"stopped on {result.stopped} after {cost['env_steps']:,} environment steps{llm_cost} and "
            f"{format_duration(cost['wall_s'])} ({format_duration(cost['compile_s'])} compiling)"
        )
        refused = sum(row["times"] for row in result.refusals)
        if result.llm not in (None, "builtin") and refused > len({row["id"] for row in result.designs}):
            self.on_message(
                f"most of the LLM's proposals were refused ({refused}); result.json lists the causes", "warning"
            )
        self._line(f"result: {result.out / 'result.json'}\nreport: {result.out / 'report.html'}")

    def _line(self, text: str, style: str = "") -> None:
        self._last_line_at = time.monotonic()
        self._console.print(plain(text, style), soft_wrap=True)

    def _wave_prefix(self) -> str:
        return f"wave {self._wave}/{self._progress.waves}: " if self._wave else ""

    def _speed(self) -> str:
        """Return the training speed as text, with the time left once there is an estimate of it."""
        speed, seconds = f"{self._rate:,.0f} steps/s", self._time_left.seconds
        return speed if seconds is None else f"{speed} | about {format_duration(seconds)} left"

    def _curve(self, design: LiveCurves) -> str:
        """Return a design's training outcomes so far as a sparkline, and the latest as a number."""
        values = [value for _, value in design.outcomes]
        low, high = min(values), max(values)
        ramp = "▁▂▃▄▅▆▇█" if self._live and not self._console.options.ascii_only else "_.-=*#"
        line = "".join(ramp[round((len(ramp) - 1) * (value - low) / (high - low or 1))] for value in values)
        return f"{line} {format_number(values[-1])}"

    def _panel(self) -> Group:
        """Return the live panel: the current activity, a progress bar, and the top designs of this wave and of all."""
        parts: list[Any] = [plain(f"{self._wave_prefix()}{self._activity}", "cyan")]
        if self._steps and self._wave:
            row = Table.grid(padding=(0, 2))
            row.add_row(ProgressBar(self._steps + self._time_left.steps, self._steps, width=30), self._speed())
            parts.append(row)
        if self._training:
            table = Table("training", "learner", "outcome in training", box=None)
            for design in self._training:
                table.add_row(design.design, design.learner, plain(self._curve(design)))
            parts.append(table)
        if self._leaders:
            table = Table("leader", "learner", "steps", "outcome", "reward terms", box=None)
            for entry in self._leaders:
                terms = plain(", ".join(entry.lanes[0].result.curve[-1].terms)[:60])
                table.add_row(entry.design.id, entry.design.learner.name, f"{entry.steps:,}", _score(entry), terms)
            parts.append(table)
        return Group(*parts)


def _score(entry: Entry) -> str:
    violation = f" (breaks limits by {entry.violation:.2g})" if entry.violation else ""
    return format_number(entry.score) + violation + " (inherited)" * entry.inherited


def _finding(hypothesis: Hypothesis) -> str:
    """Return a hypothesis's claim and the result of its latest test, as text."""
    explanation, test = hypothesis.explanation, hypothesis.tests[-1]
    if test.fault:
        return f"{explanation.claim} (no verdict: {test.fault})"
    pairs = ", ".join(
        f"{format_number(before)} -> {format_number(after)}"
        for before, after in zip(test.reference, test.treatment, strict=True)
    )
    return f"{explanation.claim} ({explanation.metric} by seed: {pairs})"


def _outcome(outcome: dict[str, Any]) -> str:
    """Format the `outcome` section of a result."""
    seeds = ", ".join(format_number(mean) for mean in outcome["seeds"])
    spread = "" if outcome["sd"] is None else f" (SD {format_number(outcome['sd'])})"
    return f"{format_number(outcome['mean'])}{spread}; by seed {seeds}; {outcome['episodes']} episodes each"
