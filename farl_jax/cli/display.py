"""Progress: a live panel on a terminal, plain lines elsewhere, and the winning programs at the end."""

import shutil
import subprocess
import time
from typing import Any, Self

import jax
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from farl_jax.cli.printing import console, plain
from farl_jax.errors import printable
from farl_jax.methods.plan import Outlook
from farl_jax.report.figures import duration, figure
from farl_jax.runs.entries import Entry, Refusal, leaders
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.result import Result
from farl_jax.tasks.task import LoadedTask

_LEADERS = 5
_PLAIN_SECONDS = 20.0  # between progress lines where nothing can be redrawn


def task_line(task: LoadedTask) -> str:
    access: str = task.interface.access
    if access == "withheld" and not task.fully_withheld:
        access += ", but not fully: the outcome restates the native return"
    several = f" x {jax.device_count()}" if jax.device_count() > 1 else ""
    return (
        f"task {task.name} (access {access}) | device {jax.devices()[0].device_kind}{several} | engine {task.physics}"
    )


def unused_gpu() -> str | None:
    """The name of an NVIDIA card that is present while JAX runs on the CPU."""
    if jax.default_backend() != "cpu" or not (tool := shutil.which("nvidia-smi")):
        return None
    try:
        query = [tool, "--query-gpu=name", "--format=csv,noheader"]
        return (
            subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout.split("\n")[0] or None
        )
    except (OSError, subprocess.SubprocessError):
        return None


class Display:
    def __init__(self, task: LoadedTask) -> None:
        self._task, self._console = task, console()
        self._wave, self._outlook, self._activity = 0, Outlook(0, 0), ""
        self._leaders: list[Entry] = []
        self._steps_before, self._steps, self._rate = 0, 0, 0.0
        self._first_wave_at = self._last_line_at = 0.0
        animated = self._console.is_terminal and not self._console.is_dumb_terminal
        self._live = Live(console=self._console, get_renderable=self._panel, transient=True) if animated else None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def header(self, rest: str) -> None:
        self._line(f"{task_line(self._task)} | {rest}", "bold")
        if card := unused_gpu():
            self.warn(f"JAX cannot use the {card}; install the `cuda` extra")

    def warn(self, text: str) -> None:
        self._line(f"warning: {text}", "yellow")

    def say(self, text: str) -> None:
        self._line(text, "yellow")

    def opened(self, ledger: Ledger) -> None:
        done, self._leaders = len(ledger.waves()), leaders(ledger.entries())[:_LEADERS]
        self._line(f"resuming {ledger.folder} after wave {done}" if done else f"writing to {ledger.folder}")

    def wave_begins(self, wave: int, outlook: Outlook) -> None:
        self._wave, self._outlook, self._steps_before = wave + 1, outlook, self._steps
        self._first_wave_at = self._first_wave_at or time.monotonic()

    def activity(self, text: str) -> None:
        self._activity = text
        if not self._live:
            self._line(f"{self._wave_name()}{text}")

    def trained(self, steps: int, seconds: float) -> None:
        if self._steps == self._steps_before:
            self._last_line_at = time.monotonic()  # the first chunk is too short to quote
        self._steps += steps
        self._rate = 0.7 * (self._rate or steps / seconds) + 0.3 * steps / seconds
        if not self._live and time.monotonic() - self._last_line_at > _PLAIN_SECONDS:
            self._line(f"{self._wave_name()}{self._speed()}")

    def wave_ends(self, entries: list[Entry], refusals: list[Refusal], hypotheses: list[Hypothesis]) -> None:
        self._leaders = leaders(entries)[:_LEADERS]
        wave = [entry for entry in entries if entry.wave == self._wave - 1]
        for refusal in refusals:
            self._line(f"{self._wave_name()}refused a proposal: {refusal.cause[:500]}", "dim")
        for entry in wave:
            if entry.status != "ok":
                self._line(f"{self._wave_name()}design {entry.design.id} failed: {entry.status}", "yellow")
        for found in hypotheses:
            if found.tests and not (found.inherited and self._wave == 1):
                self._line(f"{self._wave_name()}{found.state}: {_finding(found)}")
        best = ", ".join(f"{entry.design.id} {figure(entry.score)}" for entry in self._leaders[:3])
        self._line(
            f"{self._wave_name()}{len(wave)} designs done | {self._rate:,.0f} steps/s | leaders: {best or 'none'}"
        )
        self._wave = 0

    def finish(self, result: Result, champion: Entry | None) -> None:
        self.__exit__()
        if champion is None or result.outcome is None:
            return
        design, cost = champion.design, result.cost
        for name, source in (("observation", design.observation), ("reward", design.reward)):
            self._line(f"\n{result.out / 'champion' / name}.py", "bold")
            code = printable(source.strip())
            self._console.print(
                Syntax(code, "python", word_wrap=True) if self._live else Text(code), soft_wrap=not self._live
            )
        if design.weights:
            self._line(f"terms multiplied by {design.weights}")
        aids = f", {design.exploration.profile} exploration" + (", with a relay in training" if design.relay else "")
        self._line(f"\nchampion {design.id}: {design.learner.name.upper()}{aids}, {champion.steps:,} steps", "bold")
        self._line(f"held-out {self._task.definition.outcome}: {_outcome(result.outcome)}", "bold green")
        if result.native_outcome:
            self._line(f"the same policies on native MuJoCo: {_outcome(result.native_outcome)}")
        spent = f", {cost['tokens']:,} tokens, ${cost['usd']:.2f}" if cost["tokens"] else ""
        self._line(
            f"stopped on {result.stopped} after {cost['env_steps']:,} environment steps{spent} and "
            f"{duration(cost['wall_s'])} ({duration(cost['compile_s'])} compiling)"
        )
        refused = sum(row["times"] for row in result.refusals)
        if result.llm not in (None, "builtin") and refused > len({row["id"] for row in result.designs}):
            self.warn(f"most of what the LLM wrote was of no use: {refused} refusals, listed in result.json")
        self._line(f"result: {result.out / 'result.json'}\nreport: {result.out / 'report.html'}")

    def _line(self, text: str, style: str = "") -> None:
        self._last_line_at = time.monotonic()
        self._console.print(plain(text, style), soft_wrap=True)

    def _wave_name(self) -> str:
        return f"wave {self._wave}/{self._outlook.waves}: " if self._wave else ""

    def _steps_left(self) -> int:
        return max(0, self._outlook.steps_left - (self._steps - self._steps_before))

    def _speed(self) -> str:
        """Time left follows the pace so far, compiling and evaluation included, once a wave has shown it."""
        if not self._steps:
            return ""
        pace = self._steps / (time.monotonic() - self._first_wave_at) if self._steps_before else self._rate
        return f"{self._rate:,.0f} steps/s | about {duration(self._steps_left() / pace)} left"

    def _panel(self) -> Group:
        parts: list[Any] = [plain(f"{self._wave_name()}{self._activity}", "cyan")]
        if self._steps and self._wave:
            row = Table.grid(padding=(0, 2))
            row.add_row(ProgressBar(self._steps + self._steps_left(), self._steps, width=30), self._speed())
            parts.append(row)
        if self._leaders:
            table = Table("leader", "learner", "steps", "outcome", "reward terms", box=None)
            for entry in self._leaders:
                terms = plain(", ".join(entry.lanes[0].result.curve[-1].terms)[:60])
                table.add_row(
                    entry.design.id, entry.design.learner.name, f"{entry.steps:,}", figure(entry.score), terms
                )
            parts.append(table)
        return Group(*parts)


def _finding(hypothesis: Hypothesis) -> str:
    told, test = hypothesis.explanation, hypothesis.tests[-1]
    if test.fault:
        return f"{told.claim} (no verdict: {test.fault})"
    pairs = ", ".join(
        f"{figure(before)} -> {figure(after)}" for before, after in zip(test.reference, test.treatment, strict=True)
    )
    return f"{told.claim} ({told.metric} by seed: {pairs})"


def _outcome(outcome: dict[str, Any]) -> str:
    seeds = ", ".join(figure(mean) for mean in outcome["seeds"])
    spread = "" if outcome["sd"] is None else f" (SD {figure(outcome['sd'])})"
    return f"{figure(outcome['mean'])}{spread}; by seed {seeds}; {outcome['episodes']} episodes each"
