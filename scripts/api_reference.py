"""Builds the API reference from the docstrings of the public modules: `python scripts/api_reference.py FOLDER`."""

import importlib
import sys
import warnings
from pathlib import Path

PUBLIC = [
    "farl_jax",
    *(f"farl_jax.{name}" for name in ("tasks", "testing", "learners", "methods", "proposers", "skills")),
]

if __name__ == "__main__":
    import pdoc

    for module in map(importlib.import_module, PUBLIC):  # Some names load on first use, where pdoc would miss them.
        vars(module).update({name: getattr(module, name) for name in module.__all__})
    warnings.filterwarnings(
        "error", module="pdoc"
    )  # pdoc only warns of a name or an annotation that it cannot resolve.
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc(*PUBLIC, output_directory=Path(sys.argv[1]))
