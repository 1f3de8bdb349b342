"""Outcomes and times as people read them."""


def figure(value: float | None) -> str:
    """Three significant digits, and whole numbers from a thousand up."""
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{int(seconds // 60)}m{int(seconds % 60):02d}s"
