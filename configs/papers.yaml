# Bonuses with their default options, on tasks from the papers that introduced or measured them.
# docs/results.md has the outcome.
#   pip install ".[suite]"
#   explore sweep papers
#   python scripts/win_table.py runs/papers
out: runs/papers
seeds: [100, 101, 102]  # defaults are tuned on seeds below 100
stop_at_return: 0.5     # the mean of 100 episodes
steps: 150_000
envs:
  MultiRoom-N7-S4:
    env: &grid explore_envs.grids:BatchedMiniGrid
    env_options: &rooms {task: MiniGrid-MultiRoom-N6-v0, minNumRooms: 7, maxNumRooms: 7, maxRoomSize: 4}
    bonuses: [none, ride, noveld, e3b, etd, ngu, icm]
  MultiRoom-N7-S4 with noise:
    env: *grid
    env_options: {<<: *rooms, noise_deviation: 0.1}
    bonuses: [none, etd, noveld, e3b]
  KeyCorridorS3R3:
    env: *grid
    env_options: {task: MiniGrid-KeyCorridorS3R3-v0}
    steps: 500_000
    bonuses: [none, ride, noveld, e3b, etd]
  DoorKey-6x6:
    env: *grid
    env_options: {task: MiniGrid-DoorKey-6x6-v0}
    steps: 400_000
    bonuses: [none, re3]
  Sparse HalfCheetah:
    env: explore_envs.half_cheetah:SparseHalfCheetah
    steps: 600_000
    stop_at_return: 10
    bonuses: [none, vime, simhash]
  Noisy TV, 8 pictures:
    env: explore/NoisyTV-v0
    env_options: {size: 9, screen_bits: 3}
    bonuses: [none, disagreement, icm]
