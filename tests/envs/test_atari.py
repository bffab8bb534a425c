import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, VectorEnv

import explore_envs
from explore_envs import make_atari, montezuma
from explore_envs.compiler import compiled


def play(env, steps, seed=0):
    env.reset(seed=seed)
    actions = np.random.default_rng(0).integers(env.single_action_space.n, size=(steps, env.num_envs))
    return [env.step(action) for action in actions]


def test_scores_are_unclipped_and_a_lost_life_does_not_end_the_game():
    steps = play(make_atari("ALE/MsPacman-v5", 1), 300)
    first_loss = next(step for step in steps if step[4]["lives"][0] < 3)
    assert not first_loss[2][0]
    assert max(step[1][0] for step in steps) >= 10
    assert steps[9][4]["episode_frame_number"][0] - steps[8][4]["episode_frame_number"][0] == 4


@pytest.mark.parametrize(("protocol", "same"), [({}, False), ({"sticky_actions": 0}, True)])
def test_actions_are_sticky_by_default(protocol, same):
    env = make_atari("ALE/Freeway-v5", 1, **protocol)
    first, second = (np.array([step[0] for step in play(env, 40, seed)]) for seed in (0, 1))
    assert np.array_equal(first, second) == same


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="not an ALE game"):
        make_atari("CartPole-v1")
    with pytest.raises(ValueError, match="sticky_actions must be from 0 to 1"):
        make_atari("ALE/Freeway-v5", sticky_actions=25)


@pytest.mark.parametrize(
    ("game", "protocol"),
    [("Freeway", {"max_episode_frames": 400}), ("MsPacman", {"life_loss_ends_game": True})],
)
def test_a_single_game_plays_as_the_native_env_does(game, protocol):
    native = explore_envs.make_atari(f"ALE/{game}-v5", 1, **protocol)
    single = explore_envs.AtariGame(f"ALE/{game}-v5", **protocol)
    pairs, ends = [(native.reset(seed=3)[0][0], single.reset(seed=3)[0])], 0
    for action in np.random.default_rng(0).integers(single.action_space.n, size=250):
        obs, *outcomes, info = native.step(np.array([action]))
        own_obs, *own_outcomes, _ = single.step(action)
        assert [outcome[0] for outcome in outcomes] == own_outcomes
        if any(own_outcomes[1:]):
            pairs.append((info["final_obs"][0], own_obs))
            own_obs, ends = single.reset()[0], ends + 1
        pairs.append((obs[0], own_obs))
    assert ends
    assert (
        max(np.abs(theirs.astype(int) - ours).max() for theirs, ours in pairs) <= 1
    )  # rounding of the resize


def test_montezuma_reports_its_room_and_renders_in_colour():
    game = explore_envs.AtariGame("ALE/MontezumaRevenge-v5", "rgb_array")
    info = game.reset(seed=0)[1]
    assert (info["room"], info["lives"], info["ram"].shape, game.render().shape) == (
        1,
        6,
        (128,),
        (210, 160, 3),
    )


def test_a_game_can_show_its_whole_screens_or_its_ram():
    games = [explore_envs.AtariGame("ALE/Freeway-v5", observe=kind) for kind in ("frames", "screens", "RAM")]
    for game in games:
        game.reset(seed=0)
    steps = [[game.step(1) for game in games] for _ in range(8)]
    (frames, *_, info), (screens, *_), (ram, *_) = steps[-1]
    assert all(game.observation_space.contains(step[0]) for game, step in zip(games, steps[-1], strict=True))
    assert screens.shape == (4, 210, 160)
    np.testing.assert_allclose(screens.mean(axis=(1, 2)), frames.mean(axis=(1, 2)), atol=0.1)
    np.testing.assert_array_equal(ram, info["ram"])
    assert steps[0][2][0][14] < ram[14]  # an earlier observation is not overwritten
    with pytest.raises(ValueError, match="frames, screens or ram"):
        explore_envs.AtariGame("ALE/Freeway-v5", observe="memory")


def test_montezumas_cell_is_none_just_while_the_joystick_does_nothing():
    game = explore_envs.AtariGame("ALE/MontezumaRevenge-v5", observe="ram", diagonals=False, sticky_actions=0)
    assert game.action_space.n == 10
    start = montezuma.cell(game.reset(seed=0)[0])
    jump = [montezuma.cell(game.step(action)[0]) for action in [0, 1, 0, 0, 0, 0, 0]]
    assert jump == [start, None, None, None, None, None, start]
    walk_off = [game.step(3) for _ in range(10)] + [game.step(0) for _ in range(20)]
    cells = [montezuma.cell(ram) for ram, *_ in walk_off]
    assert [cell is None for cell, _ in itertools.groupby(cells)][-3:] == [False, True, False]
    assert (cells[-1], walk_off[-1][4]["lives"]) == (start, 5)


def test_montezumas_cell_refuses_pictures():
    frames, _ = explore_envs.AtariGame("ALE/MontezumaRevenge-v5").reset(seed=0)
    with pytest.raises(ValueError, match="Set observe to ram"):
        montezuma.cell(frames)


def test_making_a_game_leaves_other_envs_metadata_alone(monkeypatch):
    monkeypatch.setattr(VectorEnv, "metadata", {})
    env = explore_envs.make_atari("ALE/Freeway-v5", 1)
    assert (VectorEnv.metadata, env.metadata) == ({}, {"autoreset_mode": AutoresetMode.SAME_STEP})


def test_montezumas_cells_are_refused_for_another_game():
    montezuma.check_game(montezuma.cell, explore_envs.AtariGame("ALE/MontezumaRevenge-v5"))
    for env in (explore_envs.AtariGame("ALE/Venture-v5"), gymnasium.make("ALE/Venture-v5").unwrapped):
        montezuma.check_game(sum, env)
        with pytest.raises(ValueError, match="this game is venture"):
            montezuma.check_game(montezuma.cell, env)


def test_a_function_is_compiled_where_numba_has_nowhere_to_cache():
    scope = {}
    exec("def fill(frame): frame[0] = 7", scope)  # a function with no file has no cache either
    frame = np.zeros(1, np.uint8)
    compiled(scope["fill"])(frame)
    assert frame[0] == 7
