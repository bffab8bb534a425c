"""One ALE game under the same protocol as the native vector env, with its RAM and colour frames."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numba
import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from gymnasium import spaces
from numpy.typing import NDArray

from explore_envs import montezuma
from explore_envs.atari import AtariProtocol, game_of
from explore_envs.pictures import RENDERS

Bytes = NDArray[np.uint8]

_SIDE = 84
_DIAGONALS = ("UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT")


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
        self.game, self.rules, self.render_mode = game_of(env_id), AtariProtocol(**protocol), render_mode
        self.reward_clipping = self.rules.reward_clipping
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ALEInterface()
        self.ale.setFloat("repeat_action_probability", float(self.rules.sticky_actions))
        self._rom = Path(str(roms.get_rom_path(self.game)))
        self.ale.loadROM(self._rom)
        self._actions = (
            self.ale.getLegalActionSet if self.rules.full_action_space else self.ale.getMinimalActionSet
        )()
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
        ale, rules, reward, lives = self.ale, self.rules, 0, self.ale.lives()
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


def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    try:
        function = numba.njit(cache=True)(function)
    except RuntimeError:  # a read-only install, with no writable home to cache in either
        function = numba.njit(cache=False)(function)
    return function


@_compiled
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
                total += sums[column] * (
                    min((column + 1) * _SIDE, (x + 1) * width) - max(column * _SIDE, x * width)
                )
            frame[y, x] = total / (height * width) + 0.5
