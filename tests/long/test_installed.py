"""The product as it reaches a user: the notebook, and a fresh environment outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.long
ROOT = Path(__file__).parents[2]


def test_the_notebook_runs(tmp_path):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    notebook = nbformat.read(ROOT / "experiments/colab.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    shown = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert all(text in shown for text in ("The tests pass", "held-out", "srcdoc", "Best so far", "action: ["))
    assert json.loads((tmp_path / "cartpole-run/result.json").read_text())["designs"][0]["operator"] == "start"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_searches(tmp_path, source):
    """From git, it is the last commit that is installed."""

    def call(*line):
        subprocess.run(line, cwd=tmp_path, check=True)

    call(sys.executable, "-m", "venv", "venv")
    if source == "wheel":
        call("venv/bin/pip", "wheel", "--no-deps", ROOT)
    call("venv/bin/pip", "install", "--no-compile", *([*tmp_path.glob("*.whl")] or [f"git+{ROOT.as_uri()}"]))
    call("venv/bin/farl", "search", "task=ant", "budget=smoke", "out=run")
    assert (
        json.loads((tmp_path / "run/result.json").read_text())["outcome"] and (tmp_path / "run/report.html").is_file()
    )
