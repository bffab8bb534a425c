"""The scripts and the docs' Python examples run."""

import importlib
import re
import runpy
import sys
from pathlib import Path

import pytest

from explore import Bonus
from explore.bonuses.registry import BONUSES, option_defaults
from explore_agents import train
from explore_agents.runs.agents import AGENTS
from tests.helpers import read_curves

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
MODULE = re.compile(r'^```python title="(\w+)\.py"\n(.*?)^```', re.DOTALL | re.MULTILINE)
"""A file that the reader is told to save."""
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("script", ["train_freeway", "train_montezuma", "wrap_custom_env"])
def test_a_script_writes_bonus_curves(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script, "64"])
    runpy.run_path(str(ROOT / "scripts" / f"{script}.py"), run_name="__main__")
    [folder] = Path("runs").iterdir()
    assert read_curves(folder)["bonus/raw"][0][1] > 0


def test_the_demo_trains_films_and_names_its_curves(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    demo = importlib.import_module("demo")
    monkeypatch.setitem(demo.CONFIG, "num_envs", 1)
    demo.main(20)
    [folder] = Path("runs").iterdir()
    assert (folder / "game.gif").exists()
    assert "pseudo_count/mean" in read_curves(folder)
    assert capsys.readouterr().out.endswith(f"--logdir {folder}\n")


def test_the_planners_cells_are_refused_on_another_game():
    with pytest.raises(ValueError, match="this game is venture"):
        train("montezuma_ram", env="ALE/Venture-v5", steps=10)


def test_montezumas_figure_maps_the_rooms_that_a_run_reached(monkeypatch):
    train("montezuma_ram", steps=600, out="run")
    monkeypatch.setattr(sys, "argv", ["montezuma_figures", "run"])
    script = runpy.run_path(str(ROOT / "scripts/montezuma_figures.py"), run_name="__main__")
    assert script["rooms_of"](Path("run")) == {1}
    assert Path("montezuma.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore:Leaving out")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    """The examples assert what their pages claim."""
    text, bonuses, agents = page.read_text("utf-8"), set(BONUSES), set(AGENTS)
    modules = dict(MODULE.findall(text))
    for name, source in modules.items():
        Path(f"{name}.py").write_text(source, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        exec(compile("\n".join(EXAMPLE.findall(text)), page, "exec"), {"__name__": "example"})
    finally:  # what a page imports or registers must not reach other tests
        for table, added in (
            (sys.modules, modules),
            (BONUSES, BONUSES.keys() - bonuses),
            (AGENTS, AGENTS.keys() - agents),
        ):
            for name in added:
                table.pop(name, None)


@pytest.mark.parametrize("name", BONUSES)
def test_a_bonus_has_a_page_with_its_equation_and_every_option(name):
    text = (ROOT / f"docs/bonuses/{name}.md").read_text("utf-8")
    options = option_defaults(BONUSES[name]).keys() - option_defaults(Bonus).keys()
    assert "\n> b = " in text
    assert {option for option in options if f"`{option}`" not in text} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
