"""Probes, ratios, histograms and pictures."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import explore
from explore.logs.coverage import Coverage
from explore.logs.logger import Logger
from explore.spaces import Codec
from explore_agents import PPO, train
from tests.helpers import OBSERVATION_SPACES, Chain, Constant, Idle, last_picture, read_curves, read_events


def play(env, steps):
    env.reset(seed=0)
    for _ in range(steps):
        if any(env.step(0)[2:4]):
            env.reset()
    env.close()


def test_probes_show_true_counts_under_any_loop(tmp_path):
    play(explore.wrap(Chain(), "count", log_dir=tmp_path, probes={"start": [0], "both": [[1], [2]]}), 1001)
    curves = read_curves(tmp_path)
    assert (curves["pseudo_count/start"][-1], curves["pseudo_count/both"][-1]) == ((1001, 0), (1001, 334))


@pytest.mark.parametrize("bonus", ["cts", "pixelcnn"])
def test_probes_and_pictures_do_not_disturb_the_run(bonus, tmp_path):
    space = OBSERVATION_SPACES["small grey"]
    watched = PPO(
        Idle(space), bonus, log_dir=tmp_path, probes={"dark": np.zeros((7, 7), np.uint8)}, rollout_steps=32
    )
    plain = PPO(Idle(space), bonus, rollout_steps=32)
    pairs = zip(watched.learn(64).model.parameters(), plain.learn(64).model.parameters(), strict=True)
    assert all((first == second).all() for first, second in pairs)
    assert "novelty/frames" in read_events(tmp_path).Tags()["images"]


@pytest.mark.parametrize(
    ("bonus", "probes", "message"),
    [
        ("count", {"mean": [0]}, "cannot be named"),
        ("count", [[0]], "map names"),
        ("icm", {"a": [0]}, "counts states"),
    ],
)
def test_bad_probes_are_named(bonus, probes, message):
    with pytest.raises(explore.InputError, match=message):
        explore.wrap(Chain(), bonus, probes=probes)


def test_the_ratio_waits_for_a_task_reward_and_then_covers_all_steps_since():
    curves = Logger()
    curves.add_ratio("ratio", numerator=3)
    assert curves.write(1) == {}
    curves.add_ratio("ratio", 1, 8)
    assert curves.write(2) == {"ratio": 0.5}


@pytest.mark.parametrize("route", ["wrap", "agent", "agent on a wrapped env"])
def test_the_ratio_of_bonus_to_task_reward(route, tmp_path):
    if route == "wrap":
        play(explore.wrap(Idle(reward=-2.0), Constant, beta=0.5, log_dir=tmp_path), 10)
    elif route == "agent":
        PPO(Idle(reward=-2.0), Constant, 0.5, log_dir=tmp_path).learn(10)
    else:
        PPO(explore.wrap(Idle(reward=-2.0), Constant, beta=0.5), log_dir=tmp_path).learn(10)
    assert read_curves(tmp_path)["bonus/to_task_ratio"] == [(10, 0.25)]


def test_a_wrapper_that_goes_on_keeps_its_earlier_curves(tmp_path):
    first, second = (explore.wrap(Chain(), "count", log_dir=tmp_path) for _ in range(2))
    play(first, 10)
    second.load_state_dict(first.state_dict())
    play(second, 10)
    assert sorted(step for step, _ in read_curves(tmp_path)["bonus/raw"]) == [10, 20]


def test_a_second_run_gets_a_folder_of_its_own_and_goes_on_there(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    first, second, third = (explore.wrap(Chain(), "count", log_dir="~/runs") for _ in range(3))
    play(first, 30)
    with pytest.warns(UserWarning, match="run-2"):
        play(second, 10)
    third.load_state_dict(second.state_dict())
    play(third, 10)
    for folder, steps in (("runs", [30]), ("runs/run-2", [10, 20])):
        assert [step for step, _ in read_curves(tmp_path / folder)["bonus/raw"]] == steps


@pytest.mark.filterwarnings("ignore:log_dir holds")
def test_going_on_never_touches_another_runs_curves(tmp_path):
    def run(steps, state=None, log_dir=tmp_path):
        env = explore.wrap(Chain(), "count", log_dir=log_dir)
        if state is not None:
            env.load_state_dict(state)
        play(env, steps)
        return env.state_dict()

    first = run(10)
    run(30)
    run(5, first)
    run(7, first)
    run(1, run(1, log_dir=None))
    folders = ["", "run-2", "run-3", "run-4"]
    steps = [[step for step, _ in read_curves(tmp_path / name)["bonus/raw"]] for name in folders]
    assert steps == [[10, 15], [30], [17], [2]]


def test_points_after_a_resumed_step_are_dropped(tmp_path):
    curves = Logger(tmp_path)
    for step in (10, 20, 30, 25):
        if step == 25:
            curves.resume_from(20, curves.position())
        curves.set("height", step)
        curves.write(step)
    assert [step for step, _ in read_curves(tmp_path)["height"]] == [10, 20, 25]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("full_from", [1, 2])
def test_a_full_disk_gives_one_warning_and_loses_no_point(full_from, tmp_path):
    resource = pytest.importorskip("resource")
    logger, limits = Logger(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)

    def write(steps):
        for step in steps:
            logger.set("height", step)
            logger.write(step)

    write(range(1, full_from))
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.warns(UserWarning, match="Cannot write curves") as said:
            write(range(full_from, 4))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    logger.flush()
    assert (len(said), read_curves(tmp_path)["height"]) == (1, [(1, 1), (2, 2), (3, 3)])


def test_a_tracker_that_hooks_tensorboards_writer_gets_the_curves(tmp_path, monkeypatch):
    from torch.utils.tensorboard import writer

    tags = []

    class Hooked(writer.EventFileWriter):
        def add_event(self, event):
            tags.extend(value.tag for value in event.summary.value)
            super().add_event(event)

    monkeypatch.setattr(writer, "EventFileWriter", Hooked)
    play(explore.wrap(Chain(), "count", log_dir=tmp_path), 10)
    assert "pseudo_count/mean" in tags


def test_a_file_is_no_log_dir():
    with pytest.raises(explore.InputError, match="is a file"):
        explore.wrap(Chain(), "count", log_dir=Path(__file__) / "runs")


@pytest.mark.parametrize("room", [("hall", (2, 3)), "hall", None, 21.5, {"floor": 1}, [1, 2]])
def test_a_room_that_is_no_whole_number_is_not_counted(room, tmp_path):
    coverage = Coverage(Codec(spaces.Discrete(2)), Logger(tmp_path))
    coverage.add(np.zeros((1, 2)), np.ones(2, bool), [{"room": room}, {"room": 7}])
    assert coverage.rooms == {7}


def test_the_histogram_and_the_layout_are_written(tmp_path):
    play(explore.wrap(Idle(spaces.Discrete(1)), "count", log_dir=tmp_path), 101)
    events = read_events(tmp_path)
    histogram = events.Histograms("pseudo_count/log10")[-1].histogram_value
    assert (histogram.num, histogram.min, histogram.max) == (101, -3, 2)
    assert "custom_scalars__config__" in events.Tags()["tensors"]


class Flash(Idle):
    """Dark, but for one white frame."""

    def step(self, action):
        _, *outcome = super().step(action)
        return np.full((7, 7), 255 * (self.time == 50), np.uint8), *outcome


def test_the_most_novel_frame_comes_first(tmp_path):
    env = explore.wrap(
        Flash(OBSERVATION_SPACES["small grey"], length=99), "rnd", update_every=8, log_dir=tmp_path
    )
    play(env, 60)
    frames = last_picture(tmp_path, "novelty/frames")
    assert (frames[50, 50].tolist(), frames[50, 250].tolist()) == ([255] * 3, [0] * 3)


@pytest.mark.parametrize(
    ("space", "value", "cell"),
    [
        (spaces.Box(0, 1, (2,)), [0.99, 0.01], (39, 39)),
        (spaces.Box(0, 4096, (2,)), [1024, 2048], (19, 10)),
        (spaces.MultiDiscrete([3, 4], start=[1, 1]), [2, 4], (1, 3)),
        (spaces.Box(0, 1, (2, 3), np.uint8), [[0, 0, 0], [0, 0, 1]], (1, 2)),
        (spaces.Box(0, 1, (2, 3), np.uint8), [[1, 0, 0], [0, 0, 1]], None),
        (spaces.Box(0, 1, (3,)), [0, 0, 0], None),
    ],
)
def test_visits_are_mapped_for_grids_and_planes_only(space, value, cell, tmp_path):
    coverage = Coverage(Codec(space), Logger(tmp_path))
    coverage.add(np.array([[value] * 3], space.dtype), np.array([True, False, True]), {})
    assert coverage.visits.sum() == (0 if cell is None else 2)
    assert cell is None or coverage.visits[cell] == 2


class Rooms(gymnasium.Wrapper):
    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {"room": 99}

    def step(self, action):
        obs, *outcome, _ = self.env.step(action)
        return obs, *outcome, {"room": int(obs[0]), "grid_cell": np.array([0, obs[0]])}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_rooms_and_cells_come_from_the_states_reached(mode, tmp_path):
    env = SyncVectorEnv([lambda: Rooms(Chain())] * 2, autoreset_mode=mode)
    agent = PPO(env, log_dir=tmp_path).learn(12)
    assert agent.collector.coverage.visits.tolist() == [[0, 4, 4, 4]]
    assert read_curves(tmp_path)["coverage/rooms"] == [(12, 3)]


@pytest.mark.filterwarnings("ignore:Leaving out")
def test_runs_get_freeways_probes_montezumas_rooms_and_minigrids_map(tmp_path):
    short = {"num_envs": 2, "steps": 64}
    train(env="ALE/Freeway-v5", bonus="cts", out=tmp_path / "freeway", **short)
    curves = read_curves(tmp_path / "freeway")
    assert curves.keys() >= {"pseudo_count/start", "pseudo_count/far_side"}
    assert last_picture(tmp_path / "freeway", "novelty/surprise").std() > 0
    train(env="ALE/MontezumaRevenge-v5", env_options={"ram": True}, out=tmp_path / "montezuma", **short)
    assert read_curves(tmp_path / "montezuma")["coverage/rooms"] == [(64, 1)]
    train(env="MiniGrid-Empty-5x5-v0", out=tmp_path / "grid", **short)
    assert 1 < read_curves(tmp_path / "grid")["coverage/cells"][0][1] <= 9
