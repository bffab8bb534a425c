# The two largest MiniGrid tasks, with policy and bonus seeing the agent's own view alone. docs/results.md has the outcome.
#   explore sweep minigrid_large
out: runs/minigrid-large
seeds: [100, 101, 102]
num_envs: 32
agent_options: {rollout_steps: 128, batch_size: 512}
bonuses: [first-visit]
envs:
  MultiRoom-N12-S10:
    env: MiniGrid-MultiRoom-N6-v0
    env_options: {minNumRooms: 12, maxNumRooms: 12, maxRoomSize: 10}
    steps: 4_000_000
    stop_at_return: 0.6
  KeyCorridorS6R3:
    env: MiniGrid-KeyCorridorS6R3-v0
    steps: 5_000_000
    stop_at_return: 0.5
    beta: auto  # moving the key about makes endless new views, which must give way to the goal
