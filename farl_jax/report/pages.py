"""Renders report.html for a run or a comparison, from the Jinja templates.

The page is one file with no script and no external resource. All text is escaped, so none can become markup.
"""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import markupsafe

from farl_jax.errors import UserError, printable
from farl_jax.methods.callbacks import LiveCurves
from farl_jax.programs.source import program_id
from farl_jax.report.formatting import format_duration, format_number
from farl_jax.report.other_views import comparison_view, evolution_view
from farl_jax.report.search_view import SPARKLINE, live_chart, search_view
from farl_jax.runs.champion import FOLDER
from farl_jax.runs.damage import MALFORMED, DamageError, cause_of, listed_checksums, reading, run_remedy
from farl_jax.runs.files import write_atomically
from farl_jax.runs.ledger import FILENAME, SUMMARY_FORMAT, Ledger, check_format, read_ledger
from farl_jax.runs.result import RESULT, read_result

REPORT, COMPARISON = "report.html", "compare.json"
_PARTIAL_REPORT = "report-partial.html"
_COMPARE_AGAIN = "Repeat the `compare` command, which writes it again without repeating a finished search."


def write_report(folder: Path, warn: Callable[[str], None] = lambda text: None) -> Path:
    """Write the report of a run or a comparison.

    Args:
        folder: The folder of the comparison, or of the run, which may be in progress.
        warn: Called with a message for each part that the report must leave out, because it is missing or damaged.

    Returns:
        The report's path. If a part is left out, an earlier report.html is kept, and this is report-partial.html.
    """
    if (folder / COMPARISON).is_file():
        return _write_comparison(folder)
    warnings: list[str] = []
    with read_ledger(folder) as ledger:
        result = read_result(folder) if (folder / RESULT).exists() else None
        if result is None and (folder / FOLDER).exists():
            warnings.append(
                f"{folder / RESULT} is missing, so the report shows the run as not finished. "
                "Repeat the command that made the run, which writes it again."
            )
        with _unchecked([folder], [RESULT, FILENAME], run_remedy(folder)):
            page = _run_page(ledger, result, warnings.append)
    for warning in warnings:
        warn(warning)
    return _write(folder / (_PARTIAL_REPORT if warnings and (folder / REPORT).exists() else REPORT), page)


def write_run_report(ledger: Ledger, live: Sequence[LiveCurves] = ()) -> Path:
    """Write the report of a search, a training run or a SEES run from its open ledger, and return its path.

    The run will write its result.json again when it ends, so a damaged one is ignored. `live` has the designs that are
    training at this moment.
    """
    if live:
        return _write(ledger.folder / REPORT, _run_page(ledger, None, live=live))
    with contextlib.suppress(DamageError), _unchecked([ledger.folder], [RESULT], ""):
        return _write(ledger.folder / REPORT, _run_page(ledger, read_result(ledger.folder)))
    return _write(ledger.folder / REPORT, _run_page(ledger, None))


def _run_page(
    ledger: Ledger,
    result: dict[str, Any] | None,
    warn: Callable[[str], None] = lambda text: None,
    live: Sequence[LiveCurves] = (),
) -> str:
    if not (settings := ledger.metadata("settings")):
        raise UserError(f"the run in {ledger.folder} has not begun: its {FILENAME} holds no settings")
    tokens, usd = ledger.llm_cost()
    shared = {
        "settings": settings,
        "runtimes": ledger.metadata("runtimes", []),  # The devices and library versions that worked on the run.
        "clock": ledger.metadata("clock"),
        "calls": ledger.calls(),
        "spent": {"tokens": tokens, "usd": usd},
    }
    if settings["method"] == "sees":
        return _render("evolution", shared | evolution_view(ledger.metadata("rounds", [])) | {"result": result})
    return _render("search", shared | search_view(ledger, result, warn) | {"live": live_chart(live)})


def _write_comparison(folder: Path) -> Path:
    with reading(path := folder / COMPARISON, _COMPARE_AGAIN):
        about = json.loads(path.read_bytes())
        check_format(about["format"], path, SUMMARY_FORMAT)
        if not (about.keys() >= {"task", "caption", "outcome"} and about["proposers"].keys() >= about["runs"].keys()):
            raise ValueError("it is incomplete")
        runs = {method: [folder / name for name in names] for method, names in about["runs"].items()}
        results = {method: list(map(read_result, folders)) for method, folders in runs.items()}
    with _unchecked([run for folders in runs.values() for run in folders], [RESULT], _COMPARE_AGAIN):
        return _write(folder / REPORT, _render("comparison", comparison_view(about, results)))


@contextlib.contextmanager
def _unchecked(runs: list[Path], names: list[str], remedy: str) -> Iterator[None]:
    """Blame a malformed value on the files `names` of those runs that have no checksums, as in format 1."""
    try:
        yield
    except (jinja2.UndefinedError, *MALFORMED) as error:
        suspects = [run / name for run in runs if not listed_checksums(run) for name in names if (run / name).exists()]
        if isinstance(error, UserError) or not suspects:
            raise
        others = "".join(f", or else {path} is" for path in suspects[1:])
        raise DamageError(suspects[0], cause_of(error) + others, remedy) from error


def _render(template: str, view: dict[str, Any]) -> str:
    return _templates().get_template(f"{template}.html.jinja").render(view)


def _write(path: Path, page: str) -> Path:
    write_atomically(path, page.encode())
    return path


def _clip(text: str, max_bytes: float) -> str:
    """Shorten text so that it takes about `max_bytes` of the page once escaped, and say how much was cut."""
    length = int(len(text) * max_bytes / max(1, len(markupsafe.escape(text).encode(errors="replace"))))
    return (
        text if length >= len(text) else f"{text[:length]}… [{len(text) - length:,} more characters are in the ledger]"
    )


def _printable_output(value: Any) -> Any:
    """Replace the control characters in a string with `?`. Jinja applies this to every value that it outputs."""
    needs_cleaning = isinstance(value, str) and not isinstance(value, markupsafe.Markup) and not value.isprintable()
    return printable(value.replace("\r\n", "\n")) if needs_cleaning else value


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("farl_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable_output,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": format_number, "duration": format_duration, "clip": _clip, "id": program_id}
    templates.filters["count"] = "{:,.0f}".format
    templates.filters["share"] = lambda value: "-" if value is None else f"{value:.0%}"
    templates.filters["json"] = functools.partial(json.dumps, indent=1, ensure_ascii=False)
    templates.filters["fields"] = dataclasses.asdict
    templates.globals["SPARKLINE"] = SPARKLINE
    return templates
