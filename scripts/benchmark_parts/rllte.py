"""rllte-core's bonuses, on the same frames and with the same widths as ours."""

import sys
import types
from collections.abc import Iterator

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

import explore
from benchmark_parts.frames import ACTIONS, ENVS, rollouts
from benchmark_parts.peers import FOLDER, install_peer

_LEARNED = {
    "icm": ("ICM", 288),
    "e3b": ("E3B", 128),
    "ride": ("RIDE", 288),
    "ngu's counts": ("PseudoCounts", 32),
}
_FIXED = {
    "re3": ("RE3", {"k": 3, "storage_size": 512}),
    "disagreement": ("Disagreement", {"ensemble_size": 5}),
}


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


def _peer(name: str, game: str):
    shape = (1, 84, 84) if "rnd" in name else (4, 42, 42)
    envs = types.SimpleNamespace(
        observation_space=spaces.Box(0, 255, shape, np.uint8), action_space=ACTIONS[game]
    )
    envs.unwrapped = types.SimpleNamespace(num_envs=ENVS)
    rewards = _rewards()
    if "rnd" in name:
        width = 512 if name == "rnd" else 128
        peer = rewards.RND(envs, latent_dim=width, lr=1e-4)
        peer.predictor.trunk.extend([nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)])
        peer.opt = torch.optim.Adam(peer.predictor.parameters(), lr=1e-4)
    elif name in _LEARNED:
        make, width = _LEARNED[name]
        peer = getattr(rewards, make)(
            envs, latent_dim=width, lr=1e-4, encoder_model="espeholt", obs_norm_type="rms"
        )
    else:
        make, options = _FIXED[name]
        peer = getattr(rewards, make)(envs, latent_dim=64, obs_norm_type="none", **options)
        convs = [nn.Conv2d(4, 16, 6, 3), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()]
        peer.random_encoder = nn.Sequential(*convs, nn.Flatten(), nn.Linear(32 * 6 * 6, 64))
    return peer


def _observe(peer, steps: explore.Transitions) -> int:
    depth, side, _ = peer.obs_shape
    stacks = np.concatenate([steps.obs[:1, :, -depth:], steps.next_obs[:, :, -depth:]])
    frames = torch.from_numpy(stacks).float()
    if side == 42:
        frames = nn.functional.avg_pool2d(frames.flatten(0, 1), 2).unflatten(0, (-1, ENVS))
    samples = dict.fromkeys(["rewards", "terminateds", "truncateds"], torch.zeros(steps.action.shape))
    samples |= {
        "observations": frames[:-1],
        "next_observations": frames[1:],
        "actions": torch.tensor(steps.action),
    }
    for time in range(len(steps.action)):
        peer.watch(**{key: rows[time] for key, rows in samples.items()})
    return peer.compute(samples).numel()


def bonus(name: str, game: str) -> Iterator[int]:
    # Its NGU calls these two in turn. Built apart, each can have the frames and the network that ours has.
    peers = [_peer(part, game) for part in (["ngu's rnd", "ngu's counts"] if name == "ngu" else [name])]
    for steps in rollouts(game):
        yield min(_observe(peer, steps) for peer in peers)
