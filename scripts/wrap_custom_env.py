"""A bonus on your own env, under your own training loop: here, Q-learning down a long corridor."""

import sys

import gymnasium
import numpy as np

import explore

LENGTH = 40


class Corridor(gymnasium.Env):
    """Action 1 steps forward and action 0 slides back to the start. Only the far end has a reward."""

    observation_space = gymnasium.spaces.Discrete(LENGTH + 1)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action):
        self.position = self.position + 1 if action == 1 else 0
        arrived = self.position == LENGTH
        return self.position, float(arrived), arrived, False, {}


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 30_000

env = explore.wrap(Corridor(), "count", beta=0.1, seed=0, log_dir="runs/corridor")
values = np.ones((LENGTH + 1, 2))  # 1 is what a run of first visits is worth: beta / (1 − 0.9)
arrivals = 0
obs, _ = env.reset(seed=0)
for _ in range(steps):
    action = values[obs].argmax()
    next_obs, reward, done, _, info = env.step(action)  # the reward includes the bonus
    values[obs, action] = reward + 0.9 * values[next_obs].max() * (not done)
    arrivals += info["extrinsic_reward"]  # the task's own part
    obs = env.reset()[0] if done else next_obs
env.close()

print(f"Reached the far end {arrivals:.0f} times.")
print("Visits to the start, the middle and the end:", env.bonus.pseudo_count([0, LENGTH // 2, LENGTH]))
