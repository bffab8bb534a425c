"""Two ranks on loopback with gloo, against one process that is given the same data."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed

import explore
from explore_agents import DQN, PPO, AcrossRanks, train
from explore_agents.environments import make_vector_env
from tests.agents.test_resume import newest, steps_of
from tests.helpers import Idle

SETTINGS = {"rollout_steps": 16, "batch_size": 24, "epochs": 2, "device": "cpu"}
CASES = {
    "count": ("explore/DeepSea-v0", {}),
    "rnd": ("Pendulum-v1", {}),
    "e3b": ("MiniGrid-Empty-5x5-v0", {"recurrent": True, "sequence_steps": 4}),
}


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1], "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *launcher, *arguments]
    subprocess.run(command, env=variables, cwd=Path(__file__).parents[2], check=True, timeout=300)


def learned(bonus, num_envs, join=lambda env: env):
    name, settings = CASES[bonus]
    agent = PPO(join(make_vector_env(name, num_envs, {})), bonus, **SETTINGS, **settings).learn(192)
    return {"model": agent.model.state_dict(), "payer": agent.payer.state_dict()}


@pytest.fixture(scope="module")
def of_each_rank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun("-m", __name__, folder)
    return [explore.load_state(folder / f"{rank}.pt") for rank in range(2)]


def tensors(state):
    if isinstance(state, dict | list | tuple):
        return [
            leaf for part in (state.values() if isinstance(state, dict) else state) for leaf in tensors(part)
        ]
    return [torch.as_tensor(state)] if hasattr(state, "shape") else []


def test_two_ranks_learn_and_count_as_one_process_does(of_each_rank):
    for bonus in CASES:
        first, second = (tensors(state[bonus]) for state in of_each_rank)
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        torch.testing.assert_close(first, tensors(learned(bonus, 4)), rtol=1e-4, atol=1e-5)


def test_the_command_trains_and_resumes_a_run_across_ranks(tmp_path):
    flags = ["--env", "explore/DeepSea-v0", "--bonus", "count", "--steps", "1024"]
    torchrun("-m", "explore_agents", "train", *flags, "--out", tmp_path / "two")
    train(env="explore/DeepSea-v0", bonus="count", steps=1024, out=tmp_path / "one")
    torchrun("-m", "explore_agents", "train", "--resume", tmp_path / "two", "--steps", "2048")
    train(resume=tmp_path / "one", steps=2048)
    assert steps_of(tmp_path / "two") == steps_of(tmp_path / "one")
    one, two = (tensors(newest(tmp_path / name)["state"]) for name in ("one", "two"))
    torch.testing.assert_close(one, two, rtol=1e-4, atol=1e-5)


def test_ranks_need_a_launcher():
    with pytest.raises(explore.InputError, match="torchrun"):
        AcrossRanks(make_vector_env(f"{Idle.__module__}:Idle", 2, {}))


if __name__ == "__main__":
    states = {bonus: learned(bonus, 2, AcrossRanks) for bonus in CASES}
    with pytest.raises(explore.InputError, match="DQN"):
        DQN(AcrossRanks(make_vector_env("CartPole-v1", 2, {})))
    explore.save_state(states, Path(sys.argv[1]) / f"{distributed.get_rank()}.pt")
    distributed.destroy_process_group()
