"""Small tasks whose rewards punish a bonus that is too weak, or one that is too strong."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Outcome = tuple[Any, float, bool, bool, dict[str, Any]]


class Corridor(gymnasium.Env[Any, Any]):
    """The far end gives 1 and ends the episode. Actions 0, 1 and 2 move back, stay, and move on.

    Args:
        step_reward: what every step gives besides.
        exit_reward: if set, the cell two behind the start gives this, and ends the episode too.
    """

    def __init__(self, length: int = 40, step_reward: float = 0.0, exit_reward: float | None = None) -> None:
        self.observation_space, self.action_space = spaces.Discrete(length), spaces.Discrete(3)
        self.goal, self.step_reward, self.exit_reward = length - 1, step_reward, exit_reward

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.cell = 2
        return self.cell, {}

    def step(self, action: Any) -> Outcome:
        self.cell = max(self.cell + int(action) - 1, 0)
        prize = {0: self.exit_reward, self.goal: 1.0}.get(self.cell)
        return self.cell, self.step_reward + (prize or 0), prize is not None, False, {}


class Zone(gymnasium.Env[Any, Any]):
    """A point starts at the origin, and each step that ends over two moves away along an axis costs 1."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Box(-2, 2, (2,)), spaces.Discrete(5)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.cell = np.zeros(2, np.float32)
        return self.cell / 10, {}

    def step(self, action: Any) -> Outcome:
        if action:
            axis, back = divmod(int(action) - 1, 2)
            self.cell[axis] = min(max(self.cell[axis] + 1 - 2 * back, -20), 20)
        return self.cell / 10, -float(abs(self.cell).max() > 2), False, False, {}


class Regulator(gymnasium.Env[Any, Any]):
    """A force holds a mass at the origin against gusts. A step costs x² + v²/10, without limit."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.uniform(-0.1, 0.1), 0.0
        return self._observation(), {}

    def step(self, action: Any) -> Outcome:
        self.velocity += min(max(float(action[0]), -1), 1) / 10 + self.np_random.normal(0, 0.02)
        self.position += self.velocity / 10
        return self._observation(), -(self.position**2) - self.velocity**2 / 10, False, False, {}

    def _observation(self) -> Any:
        return np.array([self.position, self.velocity], np.float32)


class Lottery(gymnasium.Env[Any, Any]):
    """Tests that luck is not taken for skill. Action 0 gives 1. Action 1 gives 200 with a chance of 1 in 1,000."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: Any) -> Outcome:
        return 0, 200.0 * (self.np_random.random() < 0.001) if action else 1.0, False, False, {}
