"""The code blocks of the manual's pages."""

import re
from pathlib import Path


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (Path(__file__).parents[1] / "docs" / page).read_text(), re.S)
