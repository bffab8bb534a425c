"""Any ALE game on ale-py's native vector env, under one recorded protocol."""

from dataclasses import dataclass
from typing import Any

import gymnasium
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode, VectorEnv


@dataclass(frozen=True)
class AtariProtocol:
    """The evaluation protocol of Machado et al. 2018, with the usual 84×84 grey stack.

    Attributes:
        sticky_actions: the chance, each emulator frame, that the previous action is repeated.
        frame_skip: emulator frames per agent step. The last two are max-pooled.
        max_episode_frames: the game is truncated after this many emulator frames.
        noop_max: a game opens with fewer than this many idle frames, chosen at random.
        life_loss_ends_game: restart the whole game at the first lost life.
        reward_clipping: clip rewards in the env, which hides the true score. Agents clip for themselves.
    """

    sticky_actions: float = 0.25
    frame_skip: int = 4
    frame_stack: int = 4
    max_episode_frames: int = 108_000
    noop_max: int = 0
    full_action_space: bool = False
    life_loss_ends_game: bool = False
    reward_clipping: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.sticky_actions, int | float) or not 0 <= self.sticky_actions <= 1:
            raise ValueError(f"sticky_actions must be from 0 to 1, not {self.sticky_actions!r}.")
        for name, least in (
            ("frame_skip", 1),
            ("frame_stack", 1),
            ("max_episode_frames", 1),
            ("noop_max", 0),
        ):
            value = getattr(self, name)
            if type(value) is not int or not least <= value < 2**31:
                raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
        for name in ("full_action_space", "life_loss_ends_game", "reward_clipping"):
            if not isinstance(getattr(self, name), bool):
                raise ValueError(f"{name} must be true or false, not {getattr(self, name)!r}.")


def is_atari(env_id: str) -> bool:
    """Whether `env_id` is a registered ALE game."""
    spec = gymnasium.registry.get(env_id)
    return spec is not None and spec.entry_point == "ale_py.env:AtariEnv"


def game_of(env_id: str) -> str:
    """ALE's own name for a game, such as "freeway"."""
    if not is_atari(env_id):
        raise ValueError(f"{env_id!r} is not an ALE game. Their ids look like 'ALE/Freeway-v5'.")
    return str(gymnasium.spec(env_id).kwargs["game"])


def make_atari(
    env_id: str,
    num_envs: int = 16,
    *,
    autoreset_mode: AutoresetMode = AutoresetMode.SAME_STEP,
    threads: int = 0,
    **protocol: Any,
) -> VectorEnv[Any, Any, Any]:
    """A vector env of uint8 [N, 4, 84, 84] observations, newest frame last, and unclipped rewards.

    Args:
        env_id: such as "ALE/Freeway-v5".
        threads: emulator threads. 0 uses every core.
        protocol: fields of `AtariProtocol` to change.
    """
    rules = AtariProtocol(**protocol)
    shared = dict(VectorEnv.metadata)
    env = AtariVectorEnv(
        game_of(env_id),
        num_envs,
        num_threads=threads,
        autoreset_mode=autoreset_mode,
        repeat_action_probability=rules.sticky_actions,
        frameskip=rules.frame_skip,
        maxpool=rules.frame_skip > 1,
        stack_num=rules.frame_stack,
        max_num_frames_per_episode=rules.max_episode_frames,
        noop_max=rules.noop_max,
        use_fire_reset=False,
        full_action_space=rules.full_action_space,
        episodic_life=rules.life_loss_ends_game,
        reward_clipping=rules.reward_clipping,
    )
    # ale-py has written its mode into the dict that every vector env without its own shares.
    env.metadata = dict(env.metadata)
    VectorEnv.metadata.clear()
    VectorEnv.metadata.update(shared)
    vars(env).update(game=game_of(env_id), reward_clipping=rules.reward_clipping)  # as an `AtariGame` has
    return env
