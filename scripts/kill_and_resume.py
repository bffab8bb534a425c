"""Kills runs with SIGKILL at random moments, resumes them, and checks that nothing was lost or repeated.

python scripts/kill_and_resume.py [--kills 50] [--out FOLDER]

The runs write a checkpoint after every round, so many kills land in the middle of a write.
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from explore_agents import train
from explore_agents.runs.folder import RunFolder
from explore_agents.runs.plots import read_curves

SIZE = 8
SEA = {"env": "explore/DeepSea-v0", "env_options": {"size": SIZE}, "bonus": "count", "checkpoint_seconds": 0}
RUNS = {
    "ppo": SEA | {"agent": "ppo", "agent_options": {"hidden": [512, 512], "epochs": 1}},
    "dqn": SEA
    | {"agent": "dqn", "agent_options": {"hidden": [512, 512], "train_every": 500, "replay_size": 3000}},
}


def start_or_resume(config: dict, folder: Path, steps: int) -> dict:
    if (folder / "config.yaml").exists():
        return train(resume=folder, steps=steps)
    return train(config, out=folder, steps=steps)


def saved_steps(folder: Path) -> int:
    return max((int(path.stem.split("-")[1]) for path in folder.glob("checkpoints/*.pt")), default=0)


def kill_once(config: dict, folder: Path, seconds: float) -> bool:
    """Returns whether the kill interrupted a write."""
    before = saved_steps(folder)
    process = multiprocessing.get_context("fork").Process(
        target=start_or_resume, args=(config, folder, 10**9)
    )
    process.start()
    time.sleep(seconds)
    process.kill()
    process.join()
    assert process.exitcode == -9, f"the run ended by itself, with {process.exitcode}"
    assert saved_steps(folder) >= before, "a checkpoint was lost"
    return any(folder.rglob("*.partial"))


def finish_and_check(config: dict, folder: Path) -> int:
    steps = start_or_resume(config, folder, saved_steps(folder) + 2048)["steps"]
    assert not list(folder.glob("checkpoints/*.damaged")), "a checkpoint was damaged"
    _, saved = RunFolder(folder).checkpoints.newest_whole(lambda _: None, print)
    counted = saved["state"]["payer"]["bonus"]["table"]["slots"]["__numpy__"].numpy()[:, 2].sum()
    assert counted == steps, f"{counted} visits were counted in {steps} steps"
    gaps = np.diff(read_curves(folder)["bonus/raw"][:, 0], prepend=0)
    assert gaps.min() > 0, "a curve goes back or repeats"
    assert (gaps.max() <= 1024, gaps.sum()) == (True, steps), "a curve has a hole"
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # a forked child hangs in a thread pool that its parent has used
    moments = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        for name, config in RUNS.items():
            start_or_resume(config, Path(scratch, f"warm-up-{name}"), 1024)  # so that children start at once
            folder, kills = Path(arguments.out or scratch, name), arguments.kills // len(RUNS)
            torn = sum(kill_once(config, folder, moments.uniform(0, 1.5)) for _ in range(kills))
            steps = finish_and_check(config, folder)
            print(
                f"{name}: {kills} kills, {torn} of them during a write; the run is whole at step {steps:,}."
            )


if __name__ == "__main__":
    main()
