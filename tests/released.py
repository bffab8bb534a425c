"""The cases that tests/data pins, and the script that writes them: `python -m tests.released FILE.zip`.

Pinned runs name `Script`, and pinned values follow from these inputs. So add cases, and change none.
The sweep of format 4 holds a fingerprint of `Script` that also covers `SMALL`, `BONUSES` and `RUNS`, so new cases need
tables of their own.
"""

import json
import shutil
import socket
import sys
import tempfile
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import explore
import explore_agents
from explore.core.arrays import map_tree
from explore_agents.runs.config import AGENTS

# Each is a space, and the range that its values really have.
VECTORS = {
    "wide": (spaces.Box(0, 4096, (2,)), 0, 4096),
    "unbounded": (spaces.Box(-np.inf, np.inf, (2,)), -30, 30),
    "offset": (spaces.Box(-np.inf, np.inf, (2,), np.float64), 100, 101),
    "untrue": (spaces.Box(-1, 1, (2,)), -2, 3),
    "half-open": (spaces.Box(0, np.inf, (2,)), 0, 5),
    "wide whole": (spaces.Box(0, 10**6, (2,), np.int64), 0, 10**6),
    "bounded": (spaces.Box(-2, 2, (2,)), -2, 2),
}
PICTURES = {
    "colour stack last": (spaces.Box(0, 255, (13, 13, 12), np.uint8), 0, 256),
    "colour stack first": (spaces.Box(0, 255, (6, 8, 8), np.uint8), 0, 256),
    "stacked codes": (spaces.Box(0, 255, (2, 5, 5, 3), np.uint8), 0, 11),
    "codes": (spaces.Box(0, 255, (5, 5, 3), np.uint8), 0, 11),
}
OTHERS = {
    "frames": (spaces.Box(0, 255, (32, 32, 6), np.uint8), 0, 256),
    "discrete": (spaces.Discrete(9, start=-2), -2, 7),
}
SINGLES = VECTORS | PICTURES | OTHERS
GROUPS = {"vectors": VECTORS, "pictures": PICTURES}
ACTIONS = spaces.Discrete(3)

SMALL = {
    "simhash": {"bits": 8},
    "cts": {"side": 6},
    "pixelcnn": {"side": 6},
    "icm": {"width": 4},
    "rnd": {"width": 4},
    "vime": {"hidden": 4},
    "ae-hash": {"code_size": 8, "bits": 8, "retrain_every": 16},
    "empowerment": {"hidden": 4, "horizon": 2},
    "e3b": {"width": 4},
    "noveld": {"width": 4},
    "ride": {"width": 4},
    "ngu": {"width": 4, "memory_size": 32},
    "re3": {"memory_size": 64},
    "disagreement": {"hidden": 4, "models": 2},
    "cfn": {"hidden": 4, "coins": 4},
    "count": {},
}
BONUSES = {
    **{f"{name} on vectors": (name, "vectors", SMALL[name]) for name in SMALL if name != "pixelcnn"},
    **{
        f"{name} on {seen}": (name, seen, SMALL.get(name, {}))
        for names, observations in [
            (["rnd", "simhash", "cts"], [*VECTORS, "pictures"]),
            (["simhash", "cts", "bass"], ["colour stack last", "frames"]),
            (["icm", "re3", "cfn"], ["colour stack first"]),
            (["pixelcnn"], ["colour stack last"]),
            (["count", "cts"], ["discrete"]),
            (["icm", "count", "rnd", "ride"], ["frames"]),
            (["tiles", "first-visit", "auto"], ["vectors"]),
        ]
        for name in names
        for seen in observations
    },
    **{f"binned count on {seen}": ("count", seen, {"bins": 10}) for seen in VECTORS},
    "formula on vectors": ("count + 0.2 * rnd", "vectors", {"count": {"bins": 4}, "rnd": {"width": 4}}),
}
WRAPPERS = {
    "rnd": {"width": 4, "beta": 0.5, "update_every": 16},
    "count": {"bins": 10, "beta": {"start": 1, "end": 0, "steps": 100}},
}

_PPO = {"hidden": [4], "rollout_steps": 8, "bonus_gamma": 0.9}
_DQN = {"hidden": [4], "learning_starts": 8, "replay_size": 256}
_RND = {"bonus": "rnd", "bonus_options": {"width": 4}}
_SEA = {"env": "explore/DeepSea-v0", "env_options": {"size": 3}}


def _script(seen, **options):
    return {"env": "tests.released:Script", "env_options": {"seen": seen, **options}}


RUNS = {
    "ppo-vectors": _script("vectors", continuous=True) | _RND | {"agent_options": _PPO},
    "ppo-pictures": _script("pictures", continuous=True)
    | {"bonus": "cts", "bonus_options": {"side": 6}, "agent_options": _PPO | {"recurrent": True}},
    "ppo-wrapped": _script("wide", continuous=True, bonus="count") | {"agent_options": _PPO},
    "dqn-vectors": _script("vectors") | {"agent": "dqn", "bonus": "simhash", "agent_options": _DQN},
    "dqn-pictures": _script("colour stack last") | _RND | {"agent": "dqn", "agent_options": _DQN},
    "q-learning": _script("vectors")
    | {"agent": "q-learning", "bonus": "count", "bonus_options": {"bins": 4}, "agent_options": {"bins": 4}},
    "mbie-eb": _script("colour stack last")
    | {
        "agent": "mbie-eb",
        "agent_options": {"cells": "simhash", "cell_options": {"bits": 8}, "max_reward": 1},
    },
    **{name: _SEA | {"agent": name} for name in ("mbie", "r-max", "e3", "beb", "recency", "frequency")},
    "dqn-sil": _script("bounded") | {"agent": "dqn-sil", "bonus": "simhash", "agent_options": _DQN},
    "ppo-atari": {"env": "ALE/MontezumaRevenge-v5", "env_options": {"max_episode_frames": 64}}
    | {"bonus": "count", "agent_options": _PPO},
    "ppo-auto": _script("vectors", continuous=True) | {"bonus": "auto", "agent_options": _PPO},
    "dqn-auto": _script("bounded") | {"agent": "dqn", "bonus": "auto", "agent_options": _DQN},
    "uct": _SEA | {"agent": "uct", "agent_options": {"simulations": 4}},
}
SWEEP = {
    "envs": {"wide": _script("wide")},
    "bonuses": {"count": {"bonus_options": {"bins": 10}}},
    "agent_options": _PPO,
    "num_envs": 2,
    "seeds": 1,
    "steps": 32,
}


def space_of(seen):
    return (
        spaces.Dict({name: space_of(name) for name in GROUPS[seen]}) if seen in GROUPS else SINGLES[seen][0]
    )


def observations(seen, rows):
    """Some of 12 fixed observations. RandomState is the one generator whose stream NumPy never changes."""
    if seen in GROUPS:
        return {name: observations(name, rows) for name in GROUPS[seen]}
    space, low, high = SINGLES[seen]
    pool = np.random.RandomState(len(seen)).uniform(low, high, (12, *space.shape))
    return (pool if space.dtype.kind == "f" else np.floor(pool)).astype(space.dtype)[rows]


def steps(seen, seed):
    """Eight steps of two envs, with an episode that opens at the start of every second call."""
    random = np.random.RandomState(seed)
    path, first = random.randint(12, size=(9, 2)), np.zeros((8, 2), bool)
    first[0] = seed % 2 == 0
    return explore.Transitions(
        observations(seen, path[:-1]), random.randint(3, size=(8, 2)), observations(seen, path[1:]), first
    )


class Script(gymnasium.Env):
    """Shows the same eight observations whatever the agent does, and pays for one action in each."""

    def __new__(cls, seen=None, continuous=False, bonus=None):
        return explore.wrap(cls(seen, continuous), bonus, bins=10) if bonus else super().__new__(cls)

    def __init__(self, seen, continuous=False, bonus=None):
        self.observation_space = space_of(seen)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else ACTIONS
        self.pool = observations(seen, np.arange(12))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return map_tree(lambda rows: rows[0], self.pool), {}

    def step(self, action):
        reward = float(action[0] if np.ndim(action) else action == self.time % 3)
        self.time += 1
        return map_tree(lambda rows: rows[self.time], self.pool), reward, self.time == 8, False, {}


def new_bonus(case):
    name, seen, options = BONUSES[case]
    return explore.make_bonus(name, space_of(seen), ACTIONS, seed=1, device="cpu", **options)


def bonus_results(case, bonus):
    """What a bonus pays next, and what it pays after it has learned from that."""
    first = bonus.observe(steps(BONUSES[case][1], 1)).tolist()
    bonus.update()
    return {"next": first, "after an update": bonus.observe(steps(BONUSES[case][1], 2)).tolist()}


def new_wrapper(name):
    return explore.wrap(Script("vectors"), name, device="cpu", **WRAPPERS[name])


def play(env, episodes):
    paid = []
    for _ in range(episodes):
        env.reset()
        paid += [env.step(time % 3)[4]["intrinsic_reward"] for time in range(8)]
    return paid


def run_results(name, run):
    """What a copy of a run predicts and scores, and the bonus that it pays when it goes on."""
    from tests.helpers import read_curves

    config, results = RUNS[name], {}
    if seen := config["env_options"].get("seen"):
        agent = AGENTS[config.get("agent", "ppo")].load(max(run.glob("checkpoints/*.pt")), device="cpu")
        results["actions"] = agent.predict(observations(seen, np.arange(12)), first=True).tolist()
    results["returns"] = explore_agents.evaluate(run, 2, device="cpu")["returns"]
    results["resumed return"] = explore_agents.train(resume=run, steps=96)["episode_return"]
    results["resumed bonus"] = [value for _, value in read_curves(run).get("bonus/scaled", [])]
    return results


def _trim(run):
    for path in [*sorted(run.glob("checkpoints/*"))[:-1], *run.glob("events.*"), run / ".lock"]:
        path.unlink()


def write(folder):
    expected = {"bonuses": {}, "wrappers": {}, "runs": {}}
    for case, (_, seen, _) in BONUSES.items():
        bonus = new_bonus(case)
        bonus.observe(steps(seen, 4))
        bonus.update()
        bonus.observe(steps(seen, 0))
        explore.save_state(bonus.state_dict(), folder / "bonuses" / f"{case}.pt")
        expected["bonuses"][case] = bonus_results(case, bonus)
    for name in WRAPPERS:
        play(env := new_wrapper(name), 3)
        explore.save_state(env.state_dict(), folder / "wrappers" / f"{name}.pt")
        expected["wrappers"][name] = play(env, 2)
    for name, config in RUNS.items():
        run = folder / "runs" / name
        explore_agents.train(config, num_envs=2, steps=48, device="cpu", threads=1, out=run)
        _trim(run)
        with tempfile.TemporaryDirectory() as copy:
            expected["runs"][name] = run_results(name, shutil.copytree(run, Path(copy) / "run"))
    explore_agents.sweep(SWEEP, cores=1, out=folder / "sweep")
    _trim(folder / "sweep/wide/count/seed-0")
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    torch.set_num_threads(1)
    socket.gethostname = lambda: "host"  # checkpoints list event files, whose names hold it
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        with zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_LZMA) as archive:
            for path in sorted(Path(scratch).rglob("[!.]*.*")):
                archive.write(path, path.relative_to(scratch))
