"""Cart-pole swing-up with the sparse reward of Houthooft et al. 2016."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from explore_envs.pictures import RENDERS, cart_picture

_GRAVITY, _CART_MASS, _POLE_MASS, _HALF_LENGTH = 9.8, 1.0, 0.1, 0.5
_FORCE, _TRACK, _SECONDS, _SUBSTEPS = 10.0, 3.0, 0.05, 5


class SparseCartPoleSwingup(gymnasium.Env[NDArray[np.float32], Any]):
    """Tests exploration with continuous actions: the pole hangs down, and gives 1 a step while it is up.

    The observation is (x, speed, cos θ, sin θ, spin), with θ = 0 upright. The action, from −1 to 1,
    is a force of up to 10 N. Leaving the track at |x| > 3 ends the episode. The dynamics are those of
    Barto et al. 1983 without friction, so scores differ from those on the paper's Box2D version.

    Args:
        height: the pole is up while cos θ is above this. Nearer 1 is harder.
    """

    metadata = RENDERS

    def __init__(self, height: float = 0.8, render_mode: str | None = None) -> None:
        if not isinstance(height, int | float) or not -1 < height < 1:
            raise ValueError(f"height must be between -1 and 1, not {height!r}.")
        self.height, self.render_mode = height, render_mode
        # Wide enough for any episode that stays on the track; `step` clips what it shows all the same.
        self._limits = np.array([4, 10, 1, 1, 25], np.float32)
        self.observation_space = spaces.Box(-self._limits, self._limits)
        self.action_space = spaces.Box(-1, 1, (1,))
        self.state = (0.0, 0.0, math.pi, 0.0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        x, speed, angle, spin = self.np_random.uniform(-0.05, 0.05, 4).tolist()
        self.state = (x, speed, math.pi + angle, spin)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        force = _FORCE * min(max(np.asarray(action).item(), -1), 1)
        x, speed, angle, spin = self.state
        mass, moment, dt = _CART_MASS + _POLE_MASS, _POLE_MASS * _HALF_LENGTH, _SECONDS / _SUBSTEPS
        for _ in range(_SUBSTEPS):
            sin, cos = math.sin(angle), math.cos(angle)
            push = (force + moment * spin**2 * sin) / mass
            turn = (_GRAVITY * sin - cos * push) / (_HALF_LENGTH * (4 / 3 - _POLE_MASS * cos**2 / mass))
            speed, spin = speed + dt * (push - moment * turn * cos / mass), spin + dt * turn
            x, angle = x + dt * speed, angle + dt * spin
        self.state = (x, speed, angle, spin)
        return self._observation(), float(math.cos(angle) > self.height), abs(x) > _TRACK, False, {}

    def render(self) -> Any:
        x, _, angle, _ = self.state
        return cart_picture(x / _TRACK, angle)

    def _observation(self) -> NDArray[np.float32]:
        x, speed, angle, spin = self.state
        shown = np.array([x, speed, math.cos(angle), math.sin(angle), spin], np.float32)
        return shown.clip(-self._limits, self._limits)
