# Bonuses with their default options, on tasks from the papers that introduced or measured them.
# docs/results.md has the outcome.
#   explore sweep papers
#   python scripts/win_table.py runs/papers
out: runs/papers
seeds: [100, 101, 102]  # defaults are tuned on seeds below 100
stop_at_return: 0.5     # the mean of 100 episodes
steps: 150_000
envs:
  MultiRoom-N7-S4:
    env: MiniGrid-MultiRoom-N6-v0
    env_options: {minNumRooms: 7, maxNumRooms: 7, maxRoomSize: 4}
    bonuses: [none, ride, noveld, e3b, etd, icm]
  MultiRoom-N7-S4 with noise:
    env: explore_envs.variants:make
    env_options:
      {task: MiniGrid-MultiRoom-N6-v0, minNumRooms: 7, maxNumRooms: 7, maxRoomSize: 4, keys: [image], noise_deviation: 0.1}
    bonuses: [none, etd, noveld]
