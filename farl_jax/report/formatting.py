"""Formats numbers, durations and Markdown tables for the reports and the terminal."""


def format_number(value: float | None) -> str:
    """Format a number with three significant digits, or as a whole number from 1,000 up. None becomes a dash."""
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def format_duration(seconds: float) -> str:
    """Format a time as minutes and seconds, as in `2m05s`."""
    return f"{int(seconds // 60)}m{int(seconds % 60):02d}s"


def markdown_table(head: list[str], lines: list[list[str]]) -> str:
    """Return a Markdown table with the header `head` and a row for each of `lines`. Cells are escaped."""
    rows = [head, ["---"] * len(head), *lines]
    return "\n".join(f"| {' | '.join(map(markdown_text, cells))} |" for cells in rows)


def markdown_text(text: str) -> str:
    """Put text on one line, and escape the characters that Markdown would read as markup."""
    return "".join(f"\\{c}" if c in "\\|<[*`" else c for c in " ".join(text.split()))
