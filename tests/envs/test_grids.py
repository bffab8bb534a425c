import gymnasium
import numpy as np
import pytest

from explore_agents import train
from explore_envs.grids import BatchedMiniGrid

MOSTLY_USEFUL = [0.15, 0.15, 0.3, 0.15, 0.08, 0.15, 0.02]


@pytest.mark.parametrize(
    ("task", "options", "wins"),
    [
        ("DoorKey-5x5-v0", {}, True),
        ("KeyCorridorS3R1-v0", {}, True),
        ("ObstructedMaze-1Dlh-v0", {"max_steps": 1000}, True),  # the key is in a box
        ("LavaGapS5-v0", {}, True),
        ("Empty-Random-5x5-v0", {"agent_view_size": 5}, True),  # which sees through walls
        ("MultiRoom-N6-v0", {"minNumRooms": 7, "maxNumRooms": 7, "maxRoomSize": 4}, False),
        ("ObstructedMaze-1Q-v1", {}, False),
    ],
)
def test_every_step_is_minigrids_own(task, options, wins):
    task, rng, total = f"MiniGrid-{task}", np.random.default_rng(0), 0
    batched, original = BatchedMiniGrid(task, 6, **options), gymnasium.make_vec(task, 6, **options)
    assert np.array_equal(batched.reset(seed=3)[0]["image"], original.reset(seed=3)[0]["image"])
    for actions in rng.choice(7, (1500 if wins else 800, 6), p=MOSTLY_USEFUL):
        (obs, *ours, info), (expected, *theirs, _) = batched.step(actions), original.step(actions)
        assert np.array_equal(obs["image"], expected["image"])
        assert np.array_equal(obs["direction"], expected["direction"])
        assert np.array_equal(ours, theirs)
        assert np.array_equal(info["grid_cell"][:, ::-1], original.get_attr("agent_pos"))
        total += ours[0].sum()
    assert (total > 0) == wins


def test_noise_is_added_to_the_flat_view():
    clean, noisy = (BatchedMiniGrid("MiniGrid-DoorKey-5x5-v0", 64, deviation) for deviation in (0, 0.1))
    obs = noisy.reset(seed=0)[0]
    assert obs in noisy.observation_space
    assert np.std(obs - clean.reset(seed=0)[0]["image"].reshape(64, -1)) == pytest.approx(0.1, rel=0.03)


def test_other_rules_and_wrong_actions_are_refused():
    with pytest.raises(ValueError, match="rules of its own"):
        BatchedMiniGrid("MiniGrid-Dynamic-Obstacles-5x5-v0", 2)
    env = BatchedMiniGrid("MiniGrid-Empty-5x5-v0", 2)
    env.reset(seed=0)
    for actions in ([0], [0, 7], [0.5, 1]):
        with pytest.raises(ValueError, match="2 actions from 0 to 6"):
            env.step(actions)


def test_a_run_learns_in_it(tmp_path):
    options = {"task": "MiniGrid-Empty-5x5-v0"}
    run = train(env="explore_envs.grids:BatchedMiniGrid", env_options=options, steps=12_000, out=tmp_path)
    assert run["episode_return"] > 0.7  # random play scores about 0.2
