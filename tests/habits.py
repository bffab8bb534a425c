"""A clean vector env, and the same env in the forms that real ones take."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

import explore
from explore.core.arrays import map_tree

SPACES = {
    "one number": spaces.Box(0, 9, (1,)),
    "vector": spaces.Box(0, 9, (3,)),
    "discrete": spaces.Discrete(9),
    "dict": spaces.Dict(at=spaces.Discrete(9), speed=spaces.Box(0, 9, (1,))),
}


class Wander(gymnasium.Env):
    """Short episodes that depend on the actions. Its numbers are whole, so that every dtype holds them."""

    action_space = spaces.Discrete(3)

    def __init__(self, space, seed):
        self.observation_space, self.random = space, np.random.default_rng(seed)

    def reset(self, *, seed=None, options=None):
        self.place = int(self.random.integers(3))
        return self.show(self.observation_space), {}

    def step(self, action):
        self.place = (self.place + int(action) + 1) % 9
        terminated, truncated = (self.random.random(2) < 0.15).tolist()
        return self.show(self.observation_space), float(self.place % 3 - 1), terminated, truncated, {}

    def show(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self.show(part) for key, part in space.items()}
        return np.full(space.shape, self.place, space.dtype)


class Fingerprint(explore.Bonus):
    """Gives a number that depends on everything it has been told, so that any difference shows."""

    told = 0.0

    def reward(self, batch):
        fields = [batch.first, batch.env, batch.select(batch.steps.reward_count)]
        map_tree(fields.append, (batch.obs, batch.action, batch.next_obs))
        rows = np.column_stack([np.reshape(field, (len(batch), -1)) for field in fields])
        return (self.told + rows @ np.sqrt(2 + np.arange(rows.shape[1]))) % 1

    def visit(self, batch):
        paid = self.reward(batch)
        self.told += paid.sum()
        return paid


def clean(space, num_envs, mode, seed=0):
    makers = [lambda i=i: Wander(SPACES[space], [seed, i]) for i in range(num_envs)]
    return SyncVectorEnv(makers, autoreset_mode=mode)


FORMS = {
    "as it is": lambda array: array,
    "column": lambda array: array[..., None],
    "squeezed": np.squeeze,
    "list": lambda array: array.tolist(),
    "float32": lambda array: array.astype(np.float32),
    "float64": lambda array: array.astype(np.float64),
    "int32": lambda array: array.astype(np.int32),
    "tensor": torch.tensor,
    "float32 tensor column": lambda array: torch.tensor(array).float()[..., None],
}
HABITS = {
    "obs": [*FORMS, "one buffer"],
    "reward": list(FORMS),
    "flags": list(FORMS),
    "action": list(FORMS),
    "info": ["dict", "list", "tuple"],
    "final key": ["final_obs", "final_observation", "terminal_observation"],
    "final form": ["objects", "batch", "only those done"],
    "declares": [None, lambda mode: mode, lambda mode: mode.value, lambda mode: mode.name.lower()],
    "base": [VectorEnv, gymnasium.Env, object],
    "spaces": ["both", "of one env", "of the batch"],
}


def draw_habits(random):
    return {name: choices[random.integers(len(choices))] for name, choices in HABITS.items()}


class Habitual:
    """What `env` gives, in other forms."""

    def __init__(self, env, habits):
        self.inner, self.habits, self.num_envs, self.buffer = env, habits, env.num_envs, None
        declares = habits["declares"]
        self.metadata = {"autoreset_mode": declares(env.autoreset_mode)} if declares else {}
        singles = env.single_observation_space, env.single_action_space
        batches = [batch_space(space, env.num_envs) for space in singles]
        self.observation_space, self.action_space = singles if habits["spaces"] == "of one env" else batches
        if habits["spaces"] == "both":
            self.single_observation_space, self.single_action_space = singles
        if habits["spaces"] == "of one env":
            self.is_vector_env = True

    def reset(self, *, seed=None, options=None):
        return self.shown(self.inner.reset()[0]), self.info_of({}, np.zeros(self.num_envs, bool))

    def step(self, actions):
        obs, reward, terminated, truncated, info = self.inner.step(np.reshape(np.asarray(actions), -1))
        self.given = FORMS[self.habits["reward"]](reward)
        flags = map(FORMS[self.habits["flags"]], (terminated, truncated))
        return self.shown(obs), self.given, *flags, self.info_of(info, terminated | truncated)

    def shown(self, obs):
        if self.habits["obs"] != "one buffer":
            return map_tree(FORMS[self.habits["obs"]], obs)
        self.buffer = obs if self.buffer is None else self.buffer
        map_tree(np.copyto, self.buffer, obs)
        return self.buffer

    def info_of(self, info, done):
        key, form, lasts = self.habits["final key"], self.habits["final form"], info.get("final_obs")
        if self.habits["info"] != "dict":
            rows = [{key: lasts[i]} if lasts is not None and done[i] else {} for i in range(self.num_envs)]
            return rows if self.habits["info"] == "list" else tuple(rows)
        if lasts is None or form == "objects":
            return {} if lasts is None else {key: lasts}
        junk = map_tree(np.zeros_like, lasts[done][0])
        rows = [junk if last is None else last for last in lasts] if form == "batch" else lasts[done]
        return {key: map_tree(lambda *parts: torch.tensor(np.array(parts)), *rows)}


def habitual(env, habits):
    return type("Simulator", (Habitual, habits["base"]), {})(env, habits)


class HabitualSingle(gymnasium.Wrapper):
    """One env with the habits that one can have. Given `SAME_STEP`, it resets itself."""

    def __init__(self, env, habits, mode):
        super().__init__(env)
        self.habits, self.mode = habits, mode

    def reset(self, **_):
        return self.shown(self.env.reset()[0]), {}

    def step(self, action):
        obs, reward, *flags, info = self.env.step(np.reshape(np.asarray(action), ()))
        if any(flags) and self.mode is AutoresetMode.SAME_STEP:
            obs, info = self.env.reset()[0], {self.habits["final key"]: self.shown(obs)}
        self.given = FORMS[self.habits["reward"]](np.array(reward))
        return self.shown(obs), self.given, *(FORMS[self.habits["flags"]](np.array(f)) for f in flags), info

    def shown(self, obs):
        return map_tree(FORMS.get(self.habits["obs"], np.copy), obs)
