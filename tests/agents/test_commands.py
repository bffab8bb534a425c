"""explore eval, plot, list and check."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image

import explore
from explore.bonuses.registry import BONUSES
from explore_agents import evaluate, train
from explore_agents.runs.config import AGENTS
from tests.helpers import Chain

SEA = {"env": "explore/DeepSea-v0", "env_options": {"size": 4}, "bonus": "count"}


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_eval_gives_true_scores_films_and_changes_nothing(command, agent):
    train(SEA, agent=agent, steps=5000, out="run")
    before = files("run")
    status, printed = command("eval run --episodes 20 --deterministic --json --gif sea.gif")
    result = json.loads(printed)
    assert (status, result["episodes"], len(result["returns"]), result["episode_length"]) == (0, 20, 20, 4)
    assert result["episode_return"] == pytest.approx(0.99)
    assert files("run") == before
    gif = Image.open("sea.gif")
    assert gif.n_frames == 4
    assert gif.height > gif.width == 320
    command("eval run --episodes 1 --max-steps 2 --gif cut.gif")
    assert Image.open("cut.gif").n_frames == 2


def wrapped_chain():
    return explore.wrap(Chain(), "count", beta=5)


def test_eval_leaves_out_a_wrapped_envs_bonus_and_cuts_long_episodes(command):
    train(env=f"{__name__}:wrapped_chain", steps=64, out="run")
    assert evaluate("run", 3)["returns"] == [3, 3, 3]
    assert evaluate("run", 3, max_steps=2)["returns"] == [2, 2, 2]
    assert "render_mode" in command("eval run --gif no.gif")[1]


def test_plot_draws_every_run_under_a_folder_and_keeps_names_as_text(command):
    for name in ("_first", "$a^$"):
        train(SEA, steps=64, out=f"runs/{name}")
    assert command("plot runs --out curves.svg")[0] == 0
    assert all(
        part in Path("curves.svg").read_text() for part in ("runs/_first", "runs/$a^$", "episode/return")
    )
    assert "Did you mean 'bonus/raw'" in command("plot runs --tag bonus/row")[1]
    assert "no TensorBoard curves" in command("plot nowhere")[1]


def test_list_names_every_bonus_and_agent_with_options(command):
    printed = command("list")[1]
    assert all(f"  {name} " in printed for name in [*BONUSES, *AGENTS])
    assert all(option in printed for option in ("gain_decay=0.1", "n_steps=3", "explore/DeepSea-v0"))
    assert "Burda" in command("list RND")[1]
    assert "Did you mean 'rnd'" in command("list rdn")[1]


class Stale(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (4,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return np.full(4, 0.5, np.float32), 0.0, self.np_random.random() < 0.03, False, {}


class Static(Stale):
    observation_space = gymnasium.spaces.Box(0, 255, (32, 32), np.uint8)

    def step(self, action):
        return self.np_random.integers(256, size=(32, 32), dtype=np.uint8), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("arguments", "problems", "advice"),
    [
        ("--env explore/DeepSea-v0 --bonus count", [], "looks sound"),
        ("--env CartPole-v1 --bonus rnd", [], "looks sound"),
        ("--env CartPole-v1 --bonus count", [], "looks sound"),
        (
            "--env CartPole-v1 --bonus count --set bonus_options.bins=0",
            ["repeat", "apart", "fade"],
            "bonus_options.bins",
        ),
        ("--env explore/DeepSea-v0 --bonus count --beta 100", ["task"], "Try --beta"),
        ("--env explore/DeepSea-v0 --bonus auto", [], "The bonus is tiles"),
        ("--env CartPole-v1 --bonus count --set bonus_options.bins=16 --beta 5", ["task"], "--beta auto"),
        ("--env CartPole-v1 --bonus auto", [], "looks sound"),
        ("--env tests.agents.test_commands:Stale --bonus auto", ["apart"], "stale observation"),
        (
            "--env tests.agents.test_commands:Static --bonus auto",
            ["repeat", "apart", "fade"],
            "--bonus cts --beta auto",
        ),
        ("--env CartPole-v1 --bonus tests.helpers:Constant", ["apart", "fade"], "constant"),
        ("--env CartPole-v1 --bonus rnd --set bonus_options.learning_rate=0", ["fade"], "learning_rate"),
    ],
)
def test_check_finds_each_fault_and_names_the_option(command, arguments, problems, advice):
    status, printed = command(f"check {arguments} --steps 2048 --seconds 100")
    found = [line.split("?")[0] for line in printed.splitlines() if "PROBLEM" in line]
    assert (status, len(found)) == (int(bool(problems)), len(problems))
    assert all(word in line for word, line in zip(problems, found, strict=True))
    assert advice in printed


def test_a_shipped_config_runs_by_name_from_any_folder(command):
    assert command("train deep_sea --steps 16 --out run")[0] == 0
    assert "montezuma_ram" in command("list")[1]
    status, said = command("train deep_see")
    assert status == 2
    assert "deep_sea_planner" in said
