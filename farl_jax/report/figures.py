"""Outcomes, times and tables as people read them."""


def figure(value: float | None) -> str:
    """Three significant digits, and whole numbers from a thousand up."""
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{int(seconds // 60)}m{int(seconds % 60):02d}s"


def markdown_table(head: list[str], lines: list[list[str]]) -> str:
    rows = [head, ["---"] * len(head), *lines]
    return "\n".join(f"| {' | '.join(map(markdown_text, cells))} |" for cells in rows)


def markdown_text(text: str) -> str:
    return "".join(f"\\{c}" if c in "\\|<[*`" else c for c in " ".join(text.split()))
