# The hardest MiniGrid tasks that papers solve within 10M steps, with and without noise. docs/results.md has the outcome.
#   explore sweep records
out: runs/records
seeds: [100, 101, 102]
stop_at_return: 0.5
num_envs: 64
agent_options: {rollout_steps: 64, batch_size: 512, epochs: 2}
bonuses: [etd]
envs:
  KeyCorridorS6R3:
    env: &grid explore_envs.grids:BatchedMiniGrid
    env_options: &corridor {task: MiniGrid-KeyCorridorS6R3-v0}
    agent_options: {layout: vector}  # the view's codes as numbers, as a noisy view is read
    steps: 5_000_000
  KeyCorridorS6R3 with noise: {env: *grid, env_options: {<<: *corridor, noise_deviation: 0.1}, steps: 5_000_000}
  ObstructedMaze-1Q:
    env: *grid
    env_options: &maze {task: MiniGrid-ObstructedMaze-1Q-v1}
    agent_options: {layout: vector}
    steps: 10_000_000
  ObstructedMaze-1Q with noise: {env: *grid, env_options: {<<: *maze, noise_deviation: 0.1}, steps: 10_000_000}
