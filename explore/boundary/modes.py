"""What an env says about how it resets."""

import functools
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from explore.boundary.layers import layers
from explore.core.errors import unknown

_MODES = {mode.value.lower(): mode for mode in AutoresetMode}


def declared_mode(env: Any) -> AutoresetMode | None:
    """The autoreset mode of a vector env; None if it declares none."""
    mode = getattr(env.unwrapped, "autoreset_mode", None)
    if mode is None:
        mode = env.metadata.get("autoreset_mode")
        # ale-py and Gymnasium 1.2 write their mode into the dict that envs without their own share.
        shared = env.metadata is VectorEnv.metadata or env.metadata is gymnasium.Env.metadata
        if mode is None or (shared and mode is not AutoresetMode.DISABLED):
            return None
    name = str(getattr(mode, "value", mode)).lower().replace("_", "").replace("-", "")
    if name not in _MODES:
        raise unknown("autoreset_mode", mode, (each.value for each in AutoresetMode))
    return _MODES[name]


def has_autoreset_wrapper(env: gymnasium.Env[Any, Any]) -> bool:
    return any(isinstance(layer, gymnasium.wrappers.Autoreset) for layer in layers(env))


@functools.cache
def autoreset_outlives_reset(context: str | None) -> bool:
    """Whether an `AsyncVectorEnv` without shared memory still autoresets after a reset by hand.

    Gymnasium 1.2 to 1.4 do. That is a bug, so the installed one is asked.
    """
    env: Any = AsyncVectorEnv([_OneStep], shared_memory=False, context=context)
    env.reset()
    env.step([0])
    env.reset()
    terminated = env.step([0])[2][0]
    env.close()
    return not terminated


class _OneStep(gymnasium.Env[Any, Any]):
    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def reset(self, **_: Any) -> Any:
        return 0, {}

    def step(self, action: Any) -> Any:
        return 0, 0.0, True, False, {}
