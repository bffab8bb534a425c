"""Any task, with its rewards or observations written in another way that should not matter to an agent."""

import importlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FilterObservation, FlattenObservation, TransformObservation

_PACKAGES = {
    "MinAtar/": "minatar.gym",
    "MiniGrid-": "minigrid",
    "MiniHack-": "minihack",
    "dm_control/": "shimmy",
    "PointMaze": "gymnasium_robotics",
}


class _Repriced(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Not a `RewardWrapper`, since the new rewards are the task's, and so are what is scored."""

    def __init__(self, env: gymnasium.Env[Any, Any], scale: float, offset: float) -> None:
        super().__init__(env)
        self._scale, self._offset = scale, offset

    def step(self, action: Any) -> Any:
        obs, reward, *rest = self.env.step(action)
        return obs, self._scale * float(reward) + self._offset, *rest


def make(
    task: str,
    *,
    reward_scale: float = 1.0,
    reward_offset: float = 0.0,
    keys: list[str] | None = None,
    flatten: bool = False,
    bound: float | None = None,
    offset: float = 0.0,
    constants: int = 0,
    noise: int = 0,
    **options: Any,
) -> gymnasium.Env[Any, Any]:
    """`gymnasium.make(task, **options)`, changed as follows. The last four flatten the observation too.

    Args:
        keys: the entries of a Dict observation to keep.
        bound: declare every entry to lie within ± this.
        offset: add this to every entry, and to its bounds.
        constants: append this many entries that are always 0.5.
        noise: append this many entries that are drawn afresh from [0, 1] at every step.
    """
    for prefix, package in _PACKAGES.items():
        if task.startswith(prefix):
            module = importlib.import_module(package)
            if prefix == "MinAtar/" and task not in gymnasium.registry:
                module.register_envs()
    env = gymnasium.make(task, **options)
    if (reward_scale, reward_offset) != (1, 0):
        env = _Repriced(env, reward_scale, reward_offset)
    env = env if keys is None else FilterObservation(env, keys)
    if bound is None and not (offset or constants or noise):
        return FlattenObservation(env) if flatten else env
    env = FlattenObservation(env)
    space: Any = env.observation_space
    extra = constants + noise
    low = np.append(space.low + offset, np.zeros(extra))
    high = np.append(space.high + offset, np.ones(extra))
    if bound is not None:
        low[:], high[:] = -bound, bound

    def rewritten(obs: Any) -> Any:
        return np.concatenate(
            [obs.astype(float) + offset, np.full(constants, 0.5), env.np_random.random(noise)]
        )

    return TransformObservation(env, rewritten, spaces.Box(low, high, dtype=np.float64))
