"""Freeway for Stable-Baselines3."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

import explore_envs


class NativeAtari(VecEnv):
    """The emulator that our side uses, which is faster than SB3's own wrappers, so that only learners differ."""

    def __init__(self, envs: int) -> None:
        self.env = explore_envs.make_atari("ALE/Freeway-v5", envs)
        super().__init__(envs, self.env.single_observation_space, self.env.single_action_space)

    def reset(self):
        return self.env.reset(seed=0)[0]

    def step_async(self, actions) -> None:
        self.actions = actions

    def step_wait(self):
        obs, reward, terminated, truncated, info = self.env.step(self.actions)
        done = terminated | truncated
        infos = [{"terminal_observation": info["final_obs"][i]} if done[i] else {} for i in range(len(done))]
        return obs, reward.astype(np.float32), done, infos

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None
