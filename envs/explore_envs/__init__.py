"""Atari set-up and hard-exploration tasks. Importing this registers the `explore/` ids and ale-py's."""

import gymnasium

from explore_envs.atari import AtariGame, AtariProtocol, is_atari, make_atari
from explore_envs.freeway import probes
from explore_envs.grid_cell import show_grid_cell
from explore_envs.montezuma_rooms import show_room

__all__ = ["AtariGame", "AtariProtocol", "is_atari", "make_atari", "probes", "show_grid_cell", "show_room"]

gymnasium.register("explore/DeepSea-v0", "explore_envs.deep_sea:DeepSea")
gymnasium.register("explore/NoisyTV-v0", "explore_envs.noisy_tv:NoisyTV", max_episode_steps=200)
gymnasium.register(
    "explore/SparseMountainCar-v0", "explore_envs.mountain_car:SparseMountainCar", max_episode_steps=200
)
gymnasium.register(
    "explore/SparseMountainCarContinuous-v0",
    "explore_envs.mountain_car:SparseMountainCarContinuous",
    max_episode_steps=200,
)
gymnasium.register(
    "explore/SparseCartPoleSwingup-v0", "explore_envs.swingup:SparseCartPoleSwingup", max_episode_steps=500
)
gymnasium.register("explore/RiverSwim-v0", "explore_envs.finite:RiverSwim", max_episode_steps=5000)
gymnasium.register("explore/SixArms-v0", "explore_envs.finite:SixArms", max_episode_steps=5000)
gymnasium.register("explore/Chain-v0", "explore_envs.finite:Chain", max_episode_steps=1000)
gymnasium.register("explore/Corridor-v0", "explore_envs.reward_shapes:Corridor", max_episode_steps=70)
gymnasium.register("explore/Zone-v0", "explore_envs.reward_shapes:Zone", max_episode_steps=50)
gymnasium.register("explore/Regulator-v0", "explore_envs.reward_shapes:Regulator", max_episode_steps=100)
gymnasium.register("explore/Lottery-v0", "explore_envs.reward_shapes:Lottery", max_episode_steps=10)
gymnasium.register("explore/Rooms-v0", "explore_envs.rooms:Rooms", max_episode_steps=200)
gymnasium.register("explore/OpenGrid-v0", "explore_envs.open_grid:OpenGrid", max_episode_steps=150)
gymnasium.register("explore/DiscoMaze-v0", "explore_envs.disco_maze:DiscoMaze", max_episode_steps=200)
