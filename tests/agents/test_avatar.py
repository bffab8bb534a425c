import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import chi2_contingency

import explore
import explore_envs
from explore_agents import evaluate, tabular, train
from explore_agents.tabular.avatar import dependence
from tests.helpers import OBSERVATION_SPACES, Idle

SMALL = {"size": 7, "cell": 3, "warm_up": 200}


class Street(gymnasium.Env):
    """A red walker must cross a colour screen, past a red statue, while three green things jump about at random."""

    observation_space, action_space = spaces.Box(0, 255, (36, 36, 3), np.uint8), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = np.zeros(2, int), 0
        return self.picture(), {}

    def step(self, action):
        self.place = np.clip(self.place + [(0, 3), (3, 0), (0, -3), (-3, 0)][action], 0, [21, 33])
        self.steps += 1
        won = self.place.tolist() == [21, 33]
        return self.picture(), float(won), won, self.steps >= 24, {}

    def picture(self):
        screen = np.zeros((36, 36, 3), np.uint8)
        for row, column in self.np_random.integers(34, size=(3, 2)):
            screen[row : row + 2, column : column + 2, 1] = 200
        screen[30:35, 10:15] = screen[self.place[0] :, self.place[1] :][:3, :3] = (200, 0, 0)
        return screen


@pytest.mark.parametrize(
    ("options", "score"), [({"cells": "avatar", "cell_options": SMALL}, 1), ({"cells": "count"}, 0)]
)
def test_avatar_cells_solve_a_noisy_screen_where_exact_ones_cannot(options, score, tmp_path):
    config = {"env": f"{__name__}:Street", "agent": "mbie-eb", "agent_options": options}
    train(config, steps=100, out=tmp_path)  # stopped in the warm-up
    assert evaluate(tmp_path, 1)["episode_return"] == 0
    train(resume=tmp_path, steps=3000)
    assert evaluate(tmp_path, 4)["episode_return"] == score


def test_the_avatar_is_the_thing_that_follows_the_actions():
    env = Street()
    avatar = tabular.MBIEEB(env, cells="avatar", cell_options=SMALL).learn(200).cells.avatar
    for place in [(3, 6), (12, 30), (21, 12)]:
        env.place = np.array(place)
        assert avatar.locate(avatar.frames(env.picture()[None])[0, -1]) == tuple(env.place + 1)


def test_an_avatar_is_not_loaded_for_screens_of_another_size(tmp_path):
    tabular.MBIEEB(Street(), cells="avatar").save(tmp_path / "agent.pt")
    larger = Idle(spaces.Box(0, 255, (40, 40, 3), np.uint8), Street.action_space)
    with pytest.raises(explore.InputError, match=r"screens of \(36, 36\)"):
        tabular.MBIEEB.load(tmp_path / "agent.pt", larger)


def test_freeways_avatar_is_the_first_chicken():
    game = explore_envs.AtariGame("ALE/Freeway-v5", observe="screens", frame_stack=1)
    avatar = tabular.MBIEEB(game, cells="avatar", cell_options={"warm_up": 200}).learn(200).cells.avatar
    steps = [game.step(1) for _ in range(60)]
    rows, columns = np.transpose([avatar.locate(obs[-1]) for obs, *_ in steps])
    assert np.corrcoef(rows, [info["ram"][14] for *_, info in steps])[0, 1] < -0.99
    assert 40 < columns.min() <= columns.max() < 55


def test_a_cell_holds_the_scene_the_velocity_and_the_nearest_mover():
    space = spaces.Box(0, 255, (2, 40, 40), np.uint8)
    avatar = tabular.MBIEEB(Idle(space), cells="avatar", cell_options={"size": 9, "sight": 16}).cells.avatar
    avatar.slots[9], avatar.rarity, avatar.masses = 0, np.ones((1, 40, 40), np.float32), np.ones(1)

    def cell(came_from=20, mover=None, wall=0, add=True):
        stack = np.zeros(space.shape, np.uint8)
        stack[:, 30:] = wall
        stack[0, 13, came_from] = stack[1, 13, 20] = 9
        stack[1, 14, mover or 0] = 5 if mover else 0
        return avatar.keys(stack[None], add=add).view(np.int32)[0].tolist()

    assert cell() == [0, 3, 5, 0, 0, -1]
    assert cell(came_from=23) == [0, 3, 5, 0, -1, -1]
    assert [cell(came_from=column)[4] for column in (19, 18, 15, 14, 0)] == [0, 1, 1, 2, 2]
    assert [cell(mover=column)[-1] for column in (3, 4, 19, 21, 35, 36)] == [-1, 0, 1, 2, 3, -1]
    assert [cell(wall=1, add=False)[0], cell(wall=2)[0], cell(wall=1)[0], cell()[0]] == [1, 1, 2, 0]


def test_dependence_is_the_g_test():
    first, second = np.random.default_rng(0).integers([3, 4], size=(200, 2)).T
    table = np.histogram2d(first, second, (3, 4))[0]
    test = chi2_contingency(table, lambda_="log-likelihood")
    assert dependence(first, second * 7) == pytest.approx((test.statistic - test.dof) / np.sqrt(2 * test.dof))


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ("vector", {}, "one image"),
        ("small grey", {"cell_options": {"warm_up": 50}}, "Nothing on the screen followed"),
        ("small grey", {"cell_options": {"sizee": 5}}, "Did you mean 'size'"),
        ("small grey", {"bins": 4}, "avatar option 'bins'"),
    ],
)
def test_bad_input_is_named(space, options, message):
    with pytest.raises(explore.InputError, match=message):
        tabular.MBIEEB(Idle(OBSERVATION_SPACES[space]), cells="avatar", **options).learn(60)
