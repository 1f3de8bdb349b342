"""The report of a made-up search in which every text is hostile."""

import contextlib
import dataclasses
import html.parser
import re
import shutil

import entries
import numpy as np
import pytest
from PIL import Image

import farl_jax
from farl_jax.cli.main import run
from farl_jax.console.printing import say
from farl_jax.designs.results import Checkpoint, LaneResult, Score
from farl_jax.learners import PPO, SAC, TD3
from farl_jax.report import film
from farl_jax.report.charts import Series, chart, mean_and_range
from farl_jax.report.lineage import change
from farl_jax.report.pages import write_report
from farl_jax.runs.entries import Call, Clip, LaneEntry, Origin, Refusal
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.hypotheses import HypothesisTest
from farl_jax.runs.ledger import open_ledger, read_ledger
from farl_jax.tasks.interface import Box, Field, Interface

HOSTILE = "\"'></script></pre></title><img src=//127.0.0.1:9/x onerror=alert(1)>{{7*7}}\x1b[2J"
SHOWN = HOSTILE.replace("\x1b", "?")


def made_up(folder, designs):
    """Each design has a reward of 6 kB, a hypothesis and a call of its own, and a third go on at each rung."""
    rng = np.random.default_rng(0)

    def lane(seed, steps, level):
        rates, terms = {HOSTILE: level, "second": level / 2}, {HOSTILE: level, "_logged": 1.0}
        heights = level * np.linspace(0, 1, 10) + rng.normal(0, 0.03, 10)
        curve = [Checkpoint(steps * (i + 1) // 10, 5, y, 1.0, 9.0, rates, terms, {}) for i, y in enumerate(heights)]
        score = Score([level], {name: [rng.random() < rate] for name, rate in rates.items()}, 9)
        return LaneEntry(seed, LaneResult("ok", steps, curve, score), "policies/none", seed)

    def source(i):
        return f"# {HOSTILE}\nNUMBER = {i}\n" + "".join(f"x{j} = step.obs['a'] < {j} * 1.5\n" for j in range(200))

    made = [entries.entry(source(i), 0, [], (PPO, SAC, TD3)[i % 3]()) for i in range(designs)]
    origins = [
        Origin("mutate", (made[i + 1].design.id,) if i + 1 < designs else (), HOSTILE * 9) for i in range(designs)
    ]
    with open_ledger(folder) as ledger:
        settings = dict.fromkeys(("task", "hint", "llm"), HOSTILE) | {"llm_settings": {"model": HOSTILE}}
        ledger.set_metadata(
            "settings", settings | {"method": "farl", "access": "withheld", "physics": "jax", "seed": 0}
        )
        interface = dataclasses.asdict(Interface(1, (Field("height", 0, HOSTILE),), Box(("a",)), "withheld"))
        told = {"goal": HOSTILE, "outcome": HOSTILE, "milestones": {HOSTILE: HOSTILE}, "interface": interface}
        ledger.set_metadata("task", told)
        for wave, steps in enumerate((1000, 10_000, 100_000)):
            levels = [(wave + 1) / 3 * (1 if i == 0 else 0.99 * rng.random()) for i in range(designs // 3**wave)]
            lanes = [[lane(seed, steps, level) for seed in range(3)] for level in levels]
            rows = [
                dataclasses.replace(made[i], origin=origins[i], steps=steps, lanes=own) for i, own in enumerate(lanes)
            ]
            test = HypothesisTest(wave, steps, (0,), (0.25,), (0.75,), "supported")
            told = dict.fromkeys(("claim", "prediction", "falsifier"), HOSTILE * 5)
            found = [entries.hypothesis(state="supported", reference=e.design, **told) for e in rows]
            found = [dataclasses.replace(hypothesis, tests=(test,)) for hypothesis in found]
            ledger.add_wave(steps, [*rows, entries.entry("bad", steps, [None])], [Refusal(HOSTILE)], None, (), found)
        obs = np.arange(5.0)[:, None]
        ledger.set_clip(f"2/{made[0].design.id}", Clip(Episodes(obs, obs, obs + 1, *np.ones((3, 1), int)), "jax"))
        for i in range(designs):
            ledger.add_call(f"{i}-x", Call(HOSTILE, HOSTILE * 200, source(i), "end_turn", 1200, 0.25))
    return folder


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_a_report_has_each_part_and_all_text_stays_text(tmp_path):
    assert run("report", [f"run={made_up(tmp_path / 'l’été, 1', 9)}"]) == 0  # noqa: RUF001
    page = Page(next(tmp_path.glob("*/report.html")))
    assert not page.tags & {"script", "img", "iframe"} and not any(name.startswith("on") for name, _ in page.attributes)
    ids, links = ({value for name, value in page.attributes if name == kind} for kind in ("id", "href"))
    assert links - {f"#{name}" for name in ids} == {"data:,"} and len(links) > 20
    for part in (
        SHOWN,
        "9 calls, 10,800 tokens, $2.25",
        "0.25 → 0.75",
        "-NUMBER = 1",
        "+NUMBER = 0",
        "nonfinite_learner",
    ):
        assert part in page.text
    charts = {value for name, value in page.attributes if name == "aria-label"}
    assert charts >= {"Best so far", "Learning curves of the leaders", SHOWN, "_logged (logged only)", "height"}
    assert "Milestone funnel" in page.text and "not held out" in page.text and "\x1b" not in page.text


def test_text_stays_text_in_the_terminal(capsys):
    say(f"[bold red]{HOSTILE}[/] :smile:\N{NO-BREAK SPACE}!")
    assert capsys.readouterr().out == f"[bold red]{SHOWN}[/] :smile:\N{NO-BREAK SPACE}!\n"


def test_a_chart_puts_values_where_its_axes_say_and_leaves_out_those_that_are_missing():
    drawn = chart([mean_and_range("a", [0, 5, 10], [[0, None, 1], [0, np.nan, 3]])], "x")
    x, y = ({text: place for place, text in ticks} for ticks in (drawn.x_ticks, drawn.y_ticks))
    assert drawn.shapes[0].line == f"{x['0']:g},{y['0']:g} {x['10']:g},{y['2']:g}"
    assert {f"{x['10']:g},{y[edge]:g}" for edge in "13"} <= set(drawn.shapes[0].band.split())
    assert chart([Series("a", [1], [None])], "x") is None


def test_a_change_names_the_settings_that_differ():
    old, new = (entries.entry("same", 1, [], PPO(gamma=gamma)).design for gamma in (0.5, 0.75))
    assert change(old, new)[1:] == ([("gamma", 0.5, 0.75)], {})


@pytest.mark.parametrize(
    "damage, cause", [("", "there is no run in"), ("{", "cannot read"), ('{"format": 2}', "run format 2")]
)
def test_a_folder_that_cannot_be_reported_on_is_refused_by_name(tmp_path, capsys, damage, cause):
    if damage:
        (made_up(tmp_path, 9) / "result.json").write_text(damage)
    assert run("report", [f"run={tmp_path}"]) == 2 and cause in capsys.readouterr().err


@contextlib.contextmanager
def in_chromium(path):
    """The page, and then a check that it logged nothing and asked for nothing but itself."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        page, heard = (
            driver.chromium.launch(executable_path=program).new_page(viewport={"width": 1140, "height": 900}),
            [],
        )
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda what: heard.append(getattr(what, "url", what)))
        page.goto(path.as_uri())
        yield page
        assert heard == [path.as_uri()]


@pytest.mark.long
def test_1500_designs_stay_small_and_readable_in_a_browser(tmp_path):
    path = write_report(made_up(tmp_path, 1500))
    assert path.stat().st_size < 15e6
    with in_chromium(path) as page:
        assert page.title().startswith(SHOWN) and page.evaluate("document.body.scrollWidth") <= 1140
        assert page.evaluate("document.body.scrollHeight") < 12_000
        link = page.locator("svg a").nth(1400)
        link.dispatch_event("click")
        page.locator(link.get_attribute("href")).wait_for(state="visible")


@pytest.mark.long
def test_a_mujoco_champion_is_filmed_where_there_is_opengl(tmp_path, monkeypatch):
    monkeypatch.delenv("MUJOCO_GL")
    if film.backend() is None:
        pytest.skip("no OpenGL")
    farl_jax.train(task="drawer", steps=512, out=tmp_path)
    with read_ledger(tmp_path) as ledger:
        (tmp_path / "film.webp").write_bytes(ledger.clip(ledger.entries()[0].key).film)
    with Image.open(tmp_path / "film.webp") as frames:
        assert frames.n_frames > 1 and np.array(frames).std() > 10
    assert re.search('<img[^>]+"data:image/webp', (tmp_path / "report.html").read_text())
    with in_chromium(tmp_path / "report.html") as page:
        assert page.locator("img").evaluate("image => image.naturalWidth") == 480
