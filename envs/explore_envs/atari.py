"""Any ALE game under one recorded protocol: on ale-py's native vector env, or singly with its RAM and colours."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from explore_envs import montezuma
from explore_envs.compiler import compiled
from explore_envs.pictures import RENDERS

Bytes = NDArray[np.uint8]

_SIDE = 84
_DIAGONALS = ("UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT")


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
        for name in ("frame_skip", "frame_stack", "max_episode_frames", "noop_max"):
            value = getattr(self, name)
            least = 0 if name == "noop_max" else 1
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


class AtariGame(gymnasium.Env[Bytes, Any]):
    """`info` has `ram`, `lives` and, in Montezuma, `room`.

    Args:
        env_id: such as "ALE/Freeway-v5".
        observe: "frames" for uint8 [4, 84, 84], newest last; "screens" for the same at full size; or "ram".
        diagonals: False leaves out the actions that push the joystick two ways at once.
        protocol: fields of `AtariProtocol` to change.
    """

    metadata = RENDERS

    def __init__(
        self,
        env_id: str,
        render_mode: str | None = None,
        *,
        observe: str = "frames",
        diagonals: bool = True,
        **protocol: Any,
    ) -> None:
        self._observe = str(observe).lower()
        if self._observe not in ("frames", "screens", "ram"):
            raise ValueError(f"observe must be frames, screens or ram, not {observe!r}.")
        if not isinstance(diagonals, bool):
            raise ValueError(f"diagonals must be true or false, not {diagonals!r}.")
        self.game = game_of(env_id)
        self.rules = AtariProtocol(**protocol)
        self.render_mode = render_mode
        self.reward_clipping = self.rules.reward_clipping
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ALEInterface()
        self.ale.setFloat("repeat_action_probability", float(self.rules.sticky_actions))
        self._rom = Path(str(roms.get_rom_path(self.game)))
        self.ale.loadROM(self._rom)
        full = self.rules.full_action_space
        self._actions = self.ale.getLegalActionSet() if full else self.ale.getMinimalActionSet()
        if not diagonals:
            self._actions = [action for action in self._actions if not action.name.startswith(_DIAGONALS)]
        self.action_space = spaces.Discrete(len(self._actions))
        self._screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        size = self._screens.shape[1:] if self._observe == "screens" else (_SIDE, _SIDE)
        self._stack = np.zeros((self.rules.frame_stack, *size), np.uint8)
        shape = (self.ale.getRAMSize(),) if self._observe == "ram" else self._stack.shape
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Bytes, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.ale.setInt("random_seed", seed % 2**31)
            self.ale.loadROM(self._rom)  # the seed takes effect only here
        self.ale.reset_game()
        for _ in range(self.np_random.integers(max(self.rules.noop_max, 1))):
            self.ale.act(0)
        self._stack[:] = self._screens[:] = 0
        self.ale.getScreenGrayscale(self._screens[0])
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[Bytes, float, bool, bool, dict[str, Any]]:
        if action not in range(len(self._actions)):
            raise ValueError(f"The actions of {self.game} are 0 to {len(self._actions) - 1}, not {action!r}.")
        ale, rules = self.ale, self.rules
        lives = ale.lives()
        reward = 0
        terminated = truncated = False
        for frames_left in reversed(range(rules.frame_skip)):
            reward += ale.act(self._actions[action])
            terminated = ale.game_over() or (rules.life_loss_ends_game and ale.lives() < lives)
            truncated = ale.getEpisodeFrameNumber() >= rules.max_episode_frames
            if terminated or truncated:  # as in the native env, an episode's very last screen is not seen
                break
            if frames_left < 2 and self._observe != "ram":
                ale.getScreenGrayscale(self._screens[frames_left])
        earned = float(np.sign(reward) if rules.reward_clipping else reward)
        return self._observation(), earned, terminated, truncated, self._info()

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def _observation(self) -> Bytes:
        if self._observe == "ram":
            return self.ale.getRAM()
        self._stack[:-1] = self._stack[1:]
        screen = np.maximum(self._screens[0], self._screens[1], out=self._screens[0])
        if self._observe == "screens":
            self._stack[-1] = screen
        else:
            _shrink(screen, self._stack[-1])
        return self._stack.copy()

    def _info(self) -> dict[str, Any]:
        ram = self.ale.getRAM()
        room = {"room": montezuma.room(ram)} if self.game == montezuma.GAME else {}
        return {"ram": ram, "lives": self.ale.lives(), **room}


@compiled
def _shrink(screen: Bytes, frame: Bytes) -> None:
    """Fill `frame` with the area means of `screen`. Lengths are in 84ths of a source pixel."""
    height, width = screen.shape
    sums = np.empty(width, np.int32)
    for y in range(_SIDE):
        sums[:] = 0
        for row in range(y * height // _SIDE, -(-(y + 1) * height // _SIDE)):
            overlap = np.int32(min((row + 1) * _SIDE, (y + 1) * height) - max(row * _SIDE, y * height))
            for column in range(width):
                sums[column] += overlap * screen[row, column]
        for x in range(_SIDE):
            total = 0
            for column in range(x * width // _SIDE, -(-(x + 1) * width // _SIDE)):
                share = min((column + 1) * _SIDE, (x + 1) * width) - max(column * _SIDE, x * width)
                total += sums[column] * share
            frame[y, x] = total / (height * width) + 0.5
