"""Tiny envs and bonuses, each made to show one kind of fault."""

import io

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import explore
from explore.core.arrays import map_tree

TWO = spaces.Discrete(2)


def visits(states, actions=None):
    """Transitions of one env that arrives at each of `states` in turn."""
    states = map_tree(lambda array: np.asarray(array)[:, None], states)
    leaves = []
    map_tree(leaves.append, states)
    actions = np.zeros(len(leaves[0]), int) if actions is None else np.asarray(actions)
    return explore.Transitions(obs=states, action=actions[:, None], next_obs=states)


def read_curves(folder):
    """Every TensorBoard scalar in `folder`, as {tag: [(step, value), ...]}."""
    events = read_events(folder)
    return {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


class Chain(gymnasium.Env):
    """Walks from `start` up to 3, where it ends. Each step gives 1."""

    def __init__(self, start=0, truncate=False, reuse_array=False):
        self.observation_space, self.action_space = spaces.Box(0, 3, (1,), np.int64), spaces.Discrete(2)
        self.start, self.truncate, self.reuse_array = start, truncate, reuse_array
        self.position = np.zeros(1, np.int64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[0] = self.start
        return self._observation(), {}

    def step(self, action):
        self.position[0] = min(self.position[0] + 1, 3)
        done = bool(self.position[0] == 3)
        return self._observation(), 1, done and not self.truncate, done and self.truncate, {}

    def _observation(self):
        return self.position if self.reuse_array else self.position.copy()


class Idle(gymnasium.Env):
    """Shows random observations for `length` steps and gives `reward` for each, whatever the agent does."""

    def __init__(self, observation_space=None, action_space=None, length=8, reward=0.0):
        self.observation_space = spaces.Discrete(3) if observation_space is None else observation_space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.length, self.reward = length, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        return self.observation_space.sample(), self.reward, self.time == self.length, False, {}


class RewardsPositiveAction(explore.Bonus):
    """Gives 1 for action 1 of two, or for a continuous action above 0."""

    def reward(self, batch):
        return batch.action.reshape(len(batch), -1)[:, 0] > 0


class Constant(explore.Bonus):
    def reward(self, batch):
        return np.ones(len(batch))


class Spy(Constant):
    """Records (env, state, next state, first) for each step of a `Chain`, and when it is updated."""

    def __init__(self, observation_space, action_space, **common):
        super().__init__(observation_space, action_space, **common)
        self.seen, self.updated_at = [], []

    def visit(self, batch):
        columns = (batch.env, batch.obs[:, 0], batch.next_obs[:, 0], batch.first)
        self.seen += zip(*(column.tolist() for column in columns), strict=True)
        return self.reward(batch)

    def update(self):
        self.updated_at.append(len(self.seen))
        return {}

    def moves(self, env):
        return [(state, successor, first) for index, state, successor, first in self.seen if index == env]


OBSERVATION_SPACES = {
    "vector": spaces.Box(-2, 2, (3,)),
    "unbounded float64": spaces.Box(-np.inf, np.inf, (2, 2), np.float64),
    "scalar": spaces.Box(0, 1, ()),
    "ram": spaces.Box(0, 255, (16,), np.uint8),
    "bool": spaces.Box(0, 1, (4,), bool),
    "stack": spaces.Box(0, 255, (4, 84, 84), np.uint8),
    "colour last": spaces.Box(0, 255, (50, 30, 3), np.uint8),
    "colour first, float": spaces.Box(0, 1, (3, 20, 20)),
    "small grey": spaces.Box(0, 255, (7, 7), np.uint8),
    "codes": spaces.Box(0, 255, (7, 7, 3), np.uint8),
    "discrete": spaces.Discrete(20, start=-5),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [-2, 3]]),
    "multi-binary": spaces.MultiBinary([2, 3]),
    "dict": spaces.Dict(
        view=spaces.Box(0, 255, (12, 12), np.uint8), at=spaces.Discrete(4), v=spaces.Box(0, 1, (2,))
    ),
    "tuple": spaces.Tuple([spaces.Discrete(3), spaces.Dict(v=spaces.Box(-1, 1, (2,)))]),
}
ACTION_SPACES = {
    "discrete": spaces.Discrete(3, start=5),
    "multi-discrete": spaces.MultiDiscrete([2, 4], start=[1, -1]),
    "multi-binary": spaces.MultiBinary(3),
    "box": spaces.Box(-3, 1, (1,)),
    "matrix": spaces.Box(-1, 1, (2, 3), np.float64),
}


def read_events(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0, "images": 0, "histograms": 0}).Reload()


def last_picture(folder, tag):
    return np.array(Image.open(io.BytesIO(read_events(folder).Images(tag)[-1].encoded_image_string)))
