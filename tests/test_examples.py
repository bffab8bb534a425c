"""The scripts and the docs' Python examples run."""

import importlib
import re
import runpy
import sys
from pathlib import Path

import pytest

from explore import Bonus
from explore.bonuses.registry import BONUSES, option_defaults
from explore_agents import sweep, train
from explore_agents.runs.config import AGENTS, load_config
from explore_agents.runs.sweep_plan import load_sweep
from tests.helpers import read_curves

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
MODULE = re.compile(r'^```python title="(\w+)\.py"\n(.*?)^```', re.DOTALL | re.MULTILINE)
"""A file that the reader is told to save."""
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_script(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    return runpy.run_path(str(ROOT / "scripts" / f"{name}.py"), run_name="__main__")


def test_the_script_with_a_custom_env_writes_bonus_curves(monkeypatch):
    run_script(monkeypatch, "wrap_custom_env", "64")
    [folder] = Path("runs").iterdir()
    assert read_curves(folder)["bonus/raw"][0][1] > 0


@pytest.mark.parametrize(("game", "env"), [("freeway", "Freeway DQN"), ("montezuma", "Montezuma PPO")])
def test_a_games_script_is_a_run_of_the_atari_sweep(game, env, monkeypatch):
    monkeypatch.setattr("explore_agents.train", lambda **keys: {"episode_return": 0, "out": "", "keys": keys})
    keys = run_script(monkeypatch, f"train_{game}")["summary"]["keys"]
    assert load_config(keys, {}) in [run.config for run in load_sweep("atari", {})[1] if run.env == env]


def test_the_atari_sweeps_table_and_figure_come_from_its_runs(monkeypatch, capsys):
    short = {"steps": 32, "num_envs": 1, "eval_episodes": 1, "env_options": {"max_episode_frames": 64}}
    sweep("atari", envs=["Montezuma PPO"], bonuses=["none", "count"], seeds=[1], out="atari", **short)
    run_script(monkeypatch, "atari_results", "atari")
    assert re.search(r"\| `count` \| 1 \| never \| 1 \| \d+ \| 0 \| 0 \|", capsys.readouterr().out)
    assert Path("atari.png").read_bytes().startswith(b"\x89PNG")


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
    script = run_script(monkeypatch, "montezuma_figures", "run")
    assert script["rooms_of"](Path("run")) == {1}
    assert Path("montezuma.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore:Leaving out")
@pytest.mark.parametrize(
    "page",
    # Trackers patch their process, so scripts/try_wheel.py runs that page in one of its own.
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8")) and page.stem != "tracking"],
    ids=lambda page: page.name,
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
