"""An exported policy chooses, under onnxruntime, what the agent does."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.vector.utils import batch_space

import explore
from explore import InputError
from explore_agents import export, load_policy, train

FRAMES = spaces.Box(0, 255, (4, 84, 84), np.uint8)
MIXED = spaces.Dict(
    camera=spaces.Box(0, 1, (50, 60, 3)),
    map=spaces.Box(0, 255, (9, 9), np.uint8),
    view=spaces.Box(0, 255, (5, 5, 3), np.uint8),
    switches=spaces.MultiBinary(3),
    tool=spaces.Discrete(3, start=2),
    speed=spaces.Box(100, 200, (2,)),
)
VECTOR = spaces.Box(100, 200, (3,))
OFF_POLICY = {"replay_size": 100, "learning_starts": 8, "batch_size": 4}
CASES = {
    "mixed": (
        MIXED,
        spaces.MultiDiscrete([2, 4], start=[1, -1]),
        "ppo",
        {"action_mask": "legal", "network": "small"},
    ),
    "recurrent": (VECTOR, spaces.Box(0, 10_000, (2,)), "ppo", {"recurrent": True}),
    "dqn": (
        VECTOR,
        spaces.Discrete(4, start=3),
        "dqn",
        OFF_POLICY | {"duelling": True, "action_mask": "legal"},
    ),
    "dqn-sil": (FRAMES, spaces.Discrete(4), "dqn-sil", OFF_POLICY | {"action_repeat": 2}),
}


class Random(gymnasium.Env):
    def __init__(self, case):
        self.observation_space, self.action_space = CASES[case][:2]
        self.info = {"legal": np.ones(int(np.sum(getattr(self.action_space, "nvec", 4))), bool)}

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), self.info

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, self.info


class Clipped(gymnasium.Wrapper):
    def step(self, action):
        obs, *rest = self.env.step(action)
        return obs.clip(-1, 1), *rest


def normalised(clipped=False):
    env = wrappers.NormalizeObservation(wrappers.DtypeObservation(Random("dqn"), np.float64))
    return Clipped(env) if clipped else env


def trained(folder, **config):
    """With weights drawn afresh, since a few steps of training leave every output near 0."""
    train(config, num_envs=2, steps=16, out=folder)
    path = max((folder / "checkpoints").iterdir())
    saved, draws = explore.load_state(path), torch.Generator().manual_seed(0)
    for network in saved["state"].keys() & {"model", "target"}:
        for name in saved["state"][network].keys() & {"actor.weight", "head.weight"}:
            saved["state"][network][name].normal_(std=0.1, generator=draws)
    explore.save_state(saved, path)
    return export(folder, folder / "policy.onnx"), onnxruntime.InferenceSession(folder / "policy.onnx")


@pytest.mark.parametrize("case", CASES)
def test_the_actions_are_the_policys(case, tmp_path):
    space, _, agent, options = CASES[case]
    metadata, session = trained(
        tmp_path, env=Random, env_options={"case": case}, agent=agent, agent_options=options
    )
    assert metadata["action_repeat"] == str(options.get("action_repeat", 1))
    policy, batches, state = load_policy(tmp_path), batch_space(space, 33), None
    shapes = {each.name: each.shape for each in session.get_inputs()}
    others = {"state": np.zeros((33, shapes["state"][1]), np.float32)} if "state" in shapes else {}
    batches.seed(0)
    for step in range(0, 3, options.get("action_repeat", 1)):
        obs, masks = batches.sample(), {}
        if case == "mixed":  # codes in half of the maps, which are read otherwise than pixels
            obs["map"][::2] %= 5
        if "mask" in shapes:
            masks["mask"] = np.random.default_rng(step).random((33, shapes["mask"][1])) < 0.6
            masks["mask"][:, [0, -1]] = True
        expected, state = policy.act(obs, state if others else None, first=not step, **masks)
        named = {f"obs.{key}": part for key, part in obs.items()} if case == "mixed" else {"obs": obs}
        actions, _, *memory = session.run(None, named | others | masks)
        others = {"state": memory[0]} if memory else {}
        np.testing.assert_allclose(actions, expected, rtol=1e-4)
        assert actions.dtype == expected.dtype
        assert len(np.unique(actions)) > 1


@pytest.mark.parametrize("clipped", [False, True])
def test_the_envs_normaliser_is_included_if_nothing_follows_it(clipped, tmp_path):
    metadata, session = trained(tmp_path, env=normalised, env_options={"clipped": clipped})
    env = normalised(clipped)
    policy = load_policy(tmp_path, env=env)
    raw = batch_space(VECTOR, 50).sample().astype(float)
    seen = (env.env if clipped else env).observation(raw).clip(*(-1, 1) if clipped else (None, None))
    np.testing.assert_array_equal(
        session.run(None, {"obs": seen if clipped else raw})[0], policy.act(seen)[0]
    )
    assert ("obs_mean" in metadata) == clipped


def test_what_cannot_be_exported_is_named(tmp_path):
    train(env="FrozenLake-v1", agent="q-learning", steps=4, out=tmp_path)
    with pytest.raises(InputError, match="not that of q-learning"):
        export(tmp_path, tmp_path / "policy.onnx")
    with pytest.raises(InputError, match=r"ends in \.onnx"):
        export(tmp_path, tmp_path / "policy.pt")
