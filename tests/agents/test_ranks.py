"""Two ranks on loopback with gloo, against one process that is given the same data."""

import atexit
import gc
import importlib
import os
import socket
import subprocess
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import distributed

import explore
from explore_agents import DQN, PPO, AcrossRanks, train
from explore_agents.core.distributed import Ranks, _fastest_group
from explore_agents.core.environments import make_vector_env
from tests.agents.test_resume import newest, steps_of
from tests.helpers import Idle

SETTINGS = {"rollout_steps": 16, "batch_size": 24, "epochs": 2, "device": "cpu"}
SEA = {"env": "explore/DeepSea-v0", "bonus": "count", "steps": 1024}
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
    return {"model": agent.model.state_dict(), "payer": agent.intrinsic.state_dict()}


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    """The folder that two ranks wrote, running the end of this file."""
    torchrun("-m", __name__, folder := tmp_path_factory.mktemp("ranks"))
    return folder


def tensors(state):
    if isinstance(state, dict | list | tuple):
        return [
            leaf for part in (state.values() if isinstance(state, dict) else state) for leaf in tensors(part)
        ]
    return [torch.as_tensor(state)] if hasattr(state, "shape") else []


def test_two_ranks_learn_and_count_as_one_process_does(launched):
    of_each_rank = [explore.load_state(launched / f"{rank}.pt") for rank in range(2)]
    for bonus in CASES:
        first, second = (tensors(state[bonus]) for state in of_each_rank)
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        torch.testing.assert_close(first, tensors(learned(bonus, 4)), rtol=1e-4, atol=1e-5)


def test_a_run_trains_across_ranks_and_the_command_resumes_it(launched):
    train(SEA, out=launched / "one")
    torchrun("-m", "explore_agents", "train", "--resume", launched / "two", "--steps", "2048")
    train(resume=launched / "one", steps=2048)
    assert steps_of(launched / "two") == steps_of(launched / "one")
    one, two = (tensors(newest(launched / name)["state"]) for name in ("one", "two"))
    torch.testing.assert_close(one, two, rtol=1e-4, atol=1e-5)


def test_only_the_rank_that_fails_reports_a_cause(launched):
    leader, follower = ((launched / f"error-{rank}.txt").read_text() for rank in range(2))
    assert "is in use" in leader
    assert follower == "Rank 1 stops, because another rank has."


def test_no_process_group_is_left_when_python_shuts_down(launched):
    assert [(launched / f"group-{rank}.txt").read_text() for rank in range(2)] == ["None", "None"]


def test_ranks_need_a_launcher():
    with pytest.raises(explore.InputError, match="torchrun"):
        AcrossRanks(make_vector_env(f"{Idle.__module__}:Idle", 2, {}))


if __name__ == "__main__":
    atexit.register(lambda: (folder / f"group-{rank}.txt").write_text(str(group())))  # so it runs last
    states = {bonus: learned(bonus, 2, AcrossRanks) for bonus in CASES}
    with pytest.raises(explore.InputError, match="DQN"):
        DQN(AcrossRanks(make_vector_env("CartPole-v1", 2, {})))
    folder, rank = Path(sys.argv[1]), distributed.get_rank()
    group = weakref.ref(distributed.group.WORLD)
    importlib.import_module("torch._dynamo")  # as compile=True does
    explore.save_state(states, folder / f"{rank}.pt")
    train(SEA, out=folder / "two")
    with pytest.raises((explore.InputError, ConnectionError)) as failure:
        train(SEA, out=folder / "two")
    (folder / f"error-{rank}.txt").write_text(str(failure.value))
    del failure  # its traceback refers to the group
    gc.collect()


@pytest.mark.parametrize(("other", "backend"), [("B", "nccl"), ("A", None), (None, None)])
def test_nccl_is_used_only_if_every_rank_has_a_gpu_to_itself(other, backend, monkeypatch):
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: True)
    monkeypatch.setattr(distributed, "new_group", lambda backend: backend)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="A"))
    monkeypatch.setattr(Ranks, "all_gather", lambda _, own: [own, other])
    assert _fastest_group.__wrapped__(Ranks(0, 2), None, torch.device("cuda")) == backend
