"""Quick trials for developing DQN-SIL. Each prints the rooms that training spends its steps in, by the score so far.

python scripts/dqn_sil_benches.py grid                  rooms, a key and a far reward, in seconds
python scripts/dqn_sil_benches.py gates                 Montezuma's Revenge, begun at the laser gates
python scripts/dqn_sil_benches.py runs/sil              a run of that game, trained on without changing its folder

The gates move the player by the game's RAM, so their scores do not compare with those of a true start.
"""

import argparse
from collections import Counter, defaultdict

import gymnasium
import numpy as np
import torch
import yaml
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper

import explore_envs
from explore_agents import DQNSIL
from explore_envs import AtariGame, montezuma

GAME, ENVS = "ALE/MontezumaRevenge-v5", DQNSIL.default_envs
NOOP, RIGHT, BEFORE_THE_GATES = 0, 3, 6  # two actions, and a room
MAP = """\
#########################################
#k........#.........#xxxxxxxxx#.........#
#.........#.........#xx...xxxx#.........#
#....@....d............x...x............#
#.........#.........#xxxxx...x#.........#
#.........#....s....#xxxxxxxxx#........g#
#########################################""".splitlines()
PRIZES = {"k": 1, "d": 3, "s": 1, "g": 20}


class Grid(gymnasium.Env):
    """The door d needs the key k. After the prize s, nothing pays until g, beyond a path where each x kills."""

    observation_space = spaces.MultiDiscrete([len(MAP), len(MAP[0]), 2])
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.place, self.taken = np.array(divmod("".join(MAP).index("@"), len(MAP[0]))), set()
        return np.append(self.place, 0), {}

    def step(self, action):
        row, column = ahead = self.place + [(-1, 0), (0, 1), (1, 0), (0, -1)][action]
        cell, reward = MAP[row][column], 0
        if cell != "#" and (cell != "d" or "k" in self.taken):
            self.place = ahead
            if cell in PRIZES.keys() - self.taken:
                self.taken.add(cell)
                reward = PRIZES[cell]
        return (
            np.append(self.place, "k" in self.taken),
            reward,
            cell in "xg",
            False,
            {"room": self.place[1] // 10},
        )


class AtTheGates(AtariGame):
    """Going back ends the episode, so the only near reward is the key behind the gates."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        montezuma.place(self.ale, BEFORE_THE_GATES, x=153, inventory=0, floor=1)
        while montezuma.room(self.ale.getRAM()) == BEFORE_THE_GATES:
            super().step(RIGHT)
        obs, *_, info = [self.step(NOOP) for _ in range(4)][-1]
        return obs, info

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, terminated or info["room"] == BEFORE_THE_GATES, truncated, info


class CountsRooms(VectorWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.scores, self.rooms = np.zeros(env.num_envs), defaultdict(Counter)

    def reset(self, *, seed=None, options=None):
        self.scores[(options or {}).get("reset_mask", slice(None))] = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, actions):
        _, reward, terminated, truncated, info = outcome = self.env.step(actions)
        self.scores += reward
        over = terminated | truncated
        for env in np.flatnonzero(~over).tolist():
            self.rooms[self.scores[env]][int(info["room"][env])] += 1
        for score in self.scores[over].tolist():
            self.rooms[score]["ended"] += 1
        self.scores[over] = 0
        return outcome

    def report(self):
        for score, rooms in sorted(self.rooms.items()):
            ended, steps = rooms.pop("ended", 0), rooms.total()
            shares = "".join(f", room {room} {count / steps:.0%}" for room, count in sorted(rooms.items()))
            print(f"  At a score of {score:g}: {ended:,} episodes ended, {steps:,} steps{shares}", flush=True)
        self.rooms.clear()


def make_env(bench):
    if bench == "grid":
        return SyncVectorEnv(
            [lambda: gymnasium.wrappers.TimeLimit(Grid(), 200)] * ENVS, autoreset_mode="SameStep"
        )
    if bench == "gates":
        return SyncVectorEnv([lambda: AtTheGates(GAME)] * ENVS, autoreset_mode="SameStep")
    return explore_envs.show_room(explore_envs.make_atari(GAME, ENVS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bench", help="grid, gates or a run's folder")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument(
        "--set", type=yaml.safe_load, default={}, help='such as "{seed: 1, bonus_gamma: 0.99}"'
    )
    args = parser.parse_args()
    torch.set_num_threads(1)
    env = CountsRooms(make_env(args.bench))
    bonus = {"grid": "count", "gates": "cts"}.get(args.bench)
    agent = DQNSIL(env, **{"bonus": bonus} | args.set) if bonus else DQNSIL.load(args.bench, env, **args.set)
    for _ in range(4):
        print(f"Up to step {agent.learn(args.steps // 4).steps:,}", flush=True)
        env.report()
