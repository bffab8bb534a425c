import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import explore_envs  # noqa: F401
from explore_agents import train
from explore_envs.half_cheetah import SparseHalfCheetah

IDS = [name for name in gymnasium.registry if name.startswith("explore/")]


def play(env, policy, seed=0):
    """The rewards of one episode, and whether it ended before the time limit."""
    obs, rewards, terminated, truncated = env.reset(seed=seed)[0], [], False, False
    while not (terminated or truncated):
        obs, reward, terminated, truncated, _ = env.step(policy(obs))
        rewards.append(reward)
    return rewards, terminated


@pytest.mark.parametrize("name", IDS)
def test_gymnasiums_checker_passes(name):
    check_env(gymnasium.make(name).unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    ("name", "push"),
    [
        ("SparseMountainCar", lambda sign: 1 + sign),
        ("SparseMountainCarContinuous", lambda sign: np.float32([sign])),
    ],
)
def test_the_cars_pay_only_at_the_flag_which_needs_a_swing(name, push):
    env = gymnasium.make(f"explore/{name}-v0")
    rewards, arrived = play(env, lambda obs: push(1 if obs[1] >= 0 else -1))
    assert (arrived, rewards[-1], sum(rewards)) == (True, 1, 1)
    assert play(env, lambda obs: push(1)) == ([0] * 200, False)


def test_the_pole_gives_only_while_up_and_the_track_ends():
    env = gymnasium.make("explore/SparseCartPoleSwingup-v0")
    assert play(env, lambda obs: np.float32([0])) == ([0] * 500, False)
    assert play(env, lambda obs: np.float32([1]))[1]
    pumped, _ = play(
        env, lambda obs: np.float32([np.clip(-obs[4] * obs[2] - 0.3 * obs[0] - 0.2 * obs[1], -1, 1)])
    )
    assert set(pumped) == {0, 1}


def test_the_swinging_pole_keeps_its_energy():
    def energy(x, speed, angle, spin):
        return 0.55 * speed**2 + 0.05 * speed * spin * np.cos(angle) + spin**2 / 60 + 0.49 * np.cos(angle)

    env = gymnasium.make("explore/SparseCartPoleSwingup-v0").unwrapped
    env.state = (0.0, 0.0, 1.0, 0.0)
    for _ in range(100):
        env.step(np.float32([0]))
        assert energy(*env.state) == pytest.approx(0.49 * np.cos(1), abs=0.03)


def test_the_tv_shows_noise_only_while_watched_and_the_corridor_winds():
    env = gymnasium.make("explore/NoisyTV-v0", size=5)
    env.reset(seed=0)
    assert len({env.step(4)[0]["screen"].tobytes() for _ in range(20)}) == 20
    blocked = env.step(2)[0]
    assert (blocked["position"].tolist(), blocked["screen"].any()) == ([0, 0], False)
    route = iter([1] * 4 + [2] * 2 + [3] * 4 + [2] * 2 + [1] * 4)
    assert play(env, lambda obs: next(route)) == ([0] * 15 + [1], True)


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_minigrid_trains_as_it_comes(agent, tmp_path):
    with pytest.warns(UserWarning, match="Leaving out 'mission'"):
        summary = train(
            env="MiniGrid-Empty-5x5-v0", bonus="icm", agent=agent, num_envs=4, steps=600, out=tmp_path
        )
    assert summary["episodes"] >= 4


def test_the_cheetah_is_paid_only_past_five_metres_for_five_seconds():
    env, still = SparseHalfCheetah(), np.zeros(6)
    assert play(env, lambda obs: still) == ([0] * 500, False)
    assert env.unwrapped.data.time == pytest.approx(5)
    for x, reward in [(4.9, 0), (5.1, 1), (-5.1, 0)]:
        env.reset(seed=0)
        env.unwrapped.data.qpos[0] = x
        assert env.step(still)[1] == reward


def test_the_open_grids_goal_is_82_moves_away_and_its_edges_hold():
    env = gymnasium.make("explore/OpenGrid-v0")
    start = env.reset(seed=0)[0]
    assert (start[82:, :2] == 255).all()
    assert np.count_nonzero(start) == 8
    assert np.array_equal(env.step(3)[0], start)
    route = iter([0] * 41 + [1] * 41)
    assert play(env, lambda obs: next(route)) == ([0] * 81 + [1], True)
    assert play(env, lambda obs: 0) == ([0] * 150, False)


@pytest.mark.parametrize("seed", range(5))
def test_a_disco_maze_has_one_route_to_each_cell_and_its_walls_end_an_episode(seed):
    env = gymnasium.make("explore/DiscoMaze-v0", size=11)
    first = env.reset(seed=seed)[0]
    floor = {tuple(cell) for cell in np.argwhere(first < 2).tolist()}
    routes, reached = {(1, 1): []}, [(1, 1)]
    for row, column in reached:
        for action, cell in enumerate(
            [(row - 1, column), (row, column + 1), (row + 1, column), (row, column - 1)]
        ):
            if cell in floor - routes.keys():
                routes[cell] = [*routes[row, column], action]
                reached.append(cell)
    assert len(routes) == len(floor) == 25 + 24  # a tree on 5×5 cells
    after = env.step(routes[9, 9][0])[0]
    assert np.array_equal(after > 1, first > 1)
    assert 0.6 < (after != first)[first > 1].mean() < 0.95
    route = iter(routes[9, 9])
    assert play(env, lambda obs: next(route), seed) == ([0] * (len(routes[9, 9]) - 1) + [1], True)
    assert play(env, lambda obs: 0, seed) == ([0], True)
    assert not np.array_equal(env.reset()[0] > 1, first > 1)
