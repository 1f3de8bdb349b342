"""Renders report.html for a run or a comparison, from the Jinja templates.

The page is one file with no script and no external resource. All text is escaped, so none can become markup.
"""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import jinja2
import markupsafe

from farl_jax.errors import UserError, printable
from farl_jax.programs.source import program_id
from farl_jax.report.formatting import format_duration, format_number
from farl_jax.report.other_views import comparison_view, evolution_view
from farl_jax.report.search_view import SPARKLINE, search_view
from farl_jax.runs.files import write_atomically
from farl_jax.runs.ledger import SUMMARY_FORMAT, Ledger, check_format, read_ledger

REPORT, COMPARISON = "report.html", "compare.json"


def write_report(folder: Path) -> Path:
    """Write the report of the run or comparison in `folder`, and return its path. A run may be in progress."""
    if about := _read_json(folder / COMPARISON):
        results = {method: [_read_result(folder / name) for name in names] for method, names in about["runs"].items()}
        return _write(folder, "comparison", comparison_view(about, results))
    with read_ledger(folder) as ledger:
        return write_run_report(ledger)


def write_run_report(ledger: Ledger) -> Path:
    """Write the report of a search, a training run or a SEES run from its open ledger, and return its path."""
    if not (settings := ledger.metadata("settings")):
        raise UserError(f"the run in {ledger.folder} has not begun")
    result, (tokens, usd) = _read_json(ledger.folder / "result.json"), ledger.llm_cost()
    shared = {
        "settings": settings,
        "runtimes": ledger.metadata("runtimes", []),  # The devices and library versions that worked on the run.
        "clock": ledger.metadata("clock"),
        "calls": ledger.calls(),
        "spent": {"tokens": tokens, "usd": usd},
    }
    if settings["method"] == "sees":
        return _write(
            ledger.folder, "evolution", shared | evolution_view(ledger.metadata("rounds", [])) | {"result": result}
        )
    return _write(ledger.folder, "search", shared | search_view(ledger, result))


def _read_result(folder: Path) -> Any:
    """Read the result.json of one of a comparison's searches, which must exist."""
    if (result := _read_json(folder / "result.json")) is None:
        raise UserError(f"the comparison lacks {folder / 'result.json'}; run `compare` again")
    return result


def _read_json(path: Path) -> Any:
    """Read a JSON file and check its format's version. Return None if there is no such file."""
    if not path.is_file():
        return None
    try:
        check_format((data := json.loads(path.read_bytes()))["format"], path, SUMMARY_FORMAT)
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise UserError(f"cannot read {path}: {error!r}") from error
    return data


def _write(folder: Path, template: str, view: dict[str, Any]) -> Path:
    write_atomically(folder / REPORT, _templates().get_template(f"{template}.html.jinja").render(view).encode())
    return folder / REPORT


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
