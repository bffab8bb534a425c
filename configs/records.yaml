# The hardest MiniGrid tasks that papers solve within 10M steps, with and without noise. docs/results.md has the outcome.
#   explore sweep records
out: runs/records
seeds: [100, 101, 102]
stop_at_return: 0.5
num_envs: 64
agent_options: {rollout_steps: 64, batch_size: 512, epochs: 2}
bonuses: [etd]
envs:
  KeyCorridorS6R3: &corridor
    {env: explore_envs.grids:BatchedMiniGrid, env_options: {task: MiniGrid-KeyCorridorS6R3-v0}, steps: 5_000_000}
  KeyCorridorS6R3 with noise: {<<: *corridor, env_options: {task: MiniGrid-KeyCorridorS6R3-v0, noise_deviation: 0.1}}
  ObstructedMaze-1Q: &maze
    {env: explore_envs.grids:BatchedMiniGrid, env_options: {task: MiniGrid-ObstructedMaze-1Q-v1}, steps: 10_000_000}
  ObstructedMaze-1Q with noise: {<<: *maze, env_options: {task: MiniGrid-ObstructedMaze-1Q-v1, noise_deviation: 0.1}}
