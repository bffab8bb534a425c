"""`wrap`: the right wrapper for any kind of env."""

import sys
from typing import Any, overload

import gymnasium
from gymnasium.vector import VectorEnv

from explore.bonuses.registry import BonusChoice
from explore.core.errors import InputError
from explore.steps.envs import is_batched
from explore.wrappers.base import refuse_second_bonus
from explore.wrappers.gymnasium import BonusWrapper, VectorBonusWrapper


@overload
def wrap(env: gymnasium.Env[Any, Any], bonus: BonusChoice, **settings: Any) -> BonusWrapper: ...
@overload
def wrap(env: VectorEnv[Any, Any, Any], bonus: BonusChoice, **settings: Any) -> VectorBonusWrapper: ...
@overload
def wrap(env: Any, bonus: BonusChoice, **settings: Any) -> Any: ...
def wrap(env: Any, bonus: BonusChoice, **settings: Any) -> Any:
    """Add an exploration bonus to the reward of a Gymnasium env, a batched env or an SB3 VecEnv.

    The reward becomes `info["extrinsic_reward"] + info["intrinsic_reward"]`, the second already scaled.

    Args:
        bonus: a name such as "cts", or a `Bonus`.
        beta: the coefficient: a number, a `LinearSchedule`, any function of the transitions so far,
            or "auto", which follows the size of the task's rewards. By default the bonus's own.
        normalize: whether to divide the bonus by the running deviation of its discounted sum.
            By default true for prediction errors and false for counts.
        update_every: transitions between calls of `bonus.update`, over all sub-envs. By default 512, or 8 for
            each of more than 64 envs.
        extrinsic_coef: multiplies the extrinsic reward; at 0 only the intrinsic one is left. The info stays true.
        frozen: add the bonus without counting or learning, for evaluation. `env.freeze()` does the same later.
        log_dir: a folder for TensorBoard curves and pictures.
        probes: observations by name, whose pseudo-counts get curves. Each is one observation or a batch.
        settings: any other keyword goes to the bonus. Give each run its own `seed`: `reset` seeds only the env.
    """
    refuse_second_bonus(env)
    sb3 = sys.modules.get("stable_baselines3.common.vec_env")  # whoever has a VecEnv has imported this
    if sb3 is not None and isinstance(env, sb3.VecEnv):
        from explore.sb3 import wrap_vec_env

        return wrap_vec_env(env, bonus, **settings)
    if is_batched(env):
        return VectorBonusWrapper(env, bonus, **settings)
    if isinstance(env, gymnasium.Env):
        return BonusWrapper(env, bonus, **settings)
    if hasattr(env, "possible_agents"):
        raise InputError(
            "A PettingZoo env must be batched first, by SuperSuit's pettingzoo_env_to_vec_env_v1."
        )
    raise InputError(
        f"wrap takes a gymnasium Env or VectorEnv, another env with num_envs, or an SB3 VecEnv, not {env!r}."
    )
