"""The shape of the source, and the manual's links."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ORDER = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), re.M)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("experiments/**/README.md")]


def imported(package):
    trees = (ast.parse(path.read_bytes()) for path in (ROOT / "farl_jax" / package).rglob("*.py"))
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names)


@pytest.mark.parametrize("package", sorted(path.parent.name for path in ROOT.glob("farl_jax/*/__init__.py")))
def test_a_package_imports_only_those_above_it_in_the_manuals_table(package):
    later = tuple(f"farl_jax.{name}" for name in ORDER[ORDER.index(package) + 1 :])
    forbidden = later + ("hydra",) * (package != "cli") + ("omegaconf",) * (package != "api")
    assert [name for name in imported(package) if name.startswith(forbidden)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
