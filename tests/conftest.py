import os

import numpy as np
import pytest
import torch

import explore_envs
from tests.pretend_gpu import pretend_gpu

torch.set_num_threads(1)  # the test networks are too small to gain from more
os.environ.update(WANDB_ERROR_REPORTING="false", MLFLOW_DISABLE_TELEMETRY="true", SDL_VIDEODRIVER="dummy")
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(autouse=True, scope="session")
def trust_is_recorded_apart_from_the_users(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def freeway_stacks():
    """[60, 4, 84, 84] from a game in which the chicken walks up."""
    env = explore_envs.make_atari("ALE/Freeway-v5", 1)
    env.reset(seed=0)
    return np.concatenate([env.step(np.array([1]))[0] for _ in range(60)])


@pytest.fixture
def gpu():
    if torch.cuda.is_available():
        yield
    else:
        with pretend_gpu():
            yield


@pytest.fixture
def counted():
    if torch.cuda.is_available():
        pytest.skip("only the stand-in counts waits and uploads")
    with pretend_gpu() as stand_in:
        yield stand_in
