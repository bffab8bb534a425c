"""rllte-core's bonuses, with networks of the same sizes as ours."""

import sys
import types
from collections.abc import Iterator

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from benchmark_parts.frames import ACTIONS, ENVS, rollouts
from benchmark_parts.peers import FOLDER, install_peer


def install() -> None:
    install_peer("rllte", "rllte-core==1.0.1")


def _rewards() -> types.ModuleType:
    # The __init__ of these packages import every agent and its dependencies, which bonuses do not need.
    for name in ("rllte.common", "rllte.common.prototype"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(FOLDER.joinpath(*name.split(".")))]
    from rllte.common.prototype.base_reward import BaseReward

    sys.modules["rllte.common.prototype"].BaseReward = BaseReward
    BaseReward.init_normalization = lambda self: None  # it would step an env 2,560 times
    from rllte.xplore import reward

    return reward


def bonus(name: str, game: str) -> Iterator[int]:
    shape = {"rnd": (1, 84, 84), "icm": (4, 42, 42)}[name]
    envs = types.SimpleNamespace(
        observation_space=spaces.Box(0, 255, shape, np.uint8), action_space=ACTIONS[game]
    )
    envs.unwrapped = types.SimpleNamespace(num_envs=ENVS)
    if name == "rnd":
        peer = _rewards().RND(envs, latent_dim=512, lr=1e-4)
        peer.predictor.trunk.extend([nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512)])
        peer.opt = torch.optim.Adam(peer.predictor.parameters(), lr=1e-4)
    else:
        peer = _rewards().ICM(envs, latent_dim=288, lr=1e-4, encoder_model="espeholt", obs_norm_type="rms")
    for steps in rollouts(game):
        stacks = torch.from_numpy(
            np.concatenate([steps.obs[:1, :, -shape[0] :], steps.next_obs[:, :, -shape[0] :]])
        )
        frames = stacks.float()
        if shape[1] == 42:
            frames = nn.functional.avg_pool2d(frames.flatten(0, 1), 2).unflatten(0, (-1, ENVS))
        unused = dict.fromkeys(["rewards", "terminateds", "truncateds"], torch.zeros(steps.action.shape))
        samples = {
            "observations": frames[:-1],
            "next_observations": frames[1:],
            "actions": torch.tensor(steps.action),
        }
        yield peer.compute(samples | unused).numel()
