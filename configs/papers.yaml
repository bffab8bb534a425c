# Bonuses with their default options and coefficients, on tasks from the papers that introduced or measured them.
# docs/results.md has the outcome.
#   pip install ".[suite]" && pip install --no-deps minihack nle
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
    <<: &long {steps: 1_500_000, num_envs: 64, agent_options: {rollout_steps: 64, batch_size: 512, epochs: 2}}
    bonuses: [none, ride, noveld, e3b, icm]
  MultiRoom-N7-S4 with noise:
    env: *grid
    env_options: {<<: *rooms, noise_deviation: 0.1}
    steps: 250_000
    bonuses: [none, etd, noveld, e3b]
  KeyCorridorS3R3:
    env: *grid
    env_options: {task: MiniGrid-KeyCorridorS3R3-v0}
    <<: *long
    bonuses: [none, ride, noveld, e3b, etd, first-visit]
  MiniHack MultiRoom-N4:
    env: explore_envs.variants:make
    env_options: {task: MiniHack-MultiRoom-N4-v0, observation_keys: [chars_crop]}
    steps: 300_000
    bonuses: {none: {}, e3b: {}, e3b at beta 0.1: {bonus: e3b, beta: 0.1}}
  DoorKey-6x6:
    env: *grid
    env_options: {task: MiniGrid-DoorKey-6x6-v0}
    steps: 400_000
    bonuses: [none, re3]
  Sparse HalfCheetah:
    env: explore_envs.half_cheetah:SparseHalfCheetah
    steps: 1_200_000
    stop_at_return: 10
    bonuses: [none, vime, simhash]
  Noisy TV, 8 pictures:
    env: explore/NoisyTV-v0
    env_options: {size: 9, screen_bits: 3}
    bonuses: [none, disagreement]
  Open grid:
    env: explore/OpenGrid-v0
    steps: 250_000
    bonuses: [none, cfn]
  Disco maze:
    env: explore/DiscoMaze-v0
    env_options: {size: 7}
    agent_options: {network: small}
    steps: 400_000
    bonuses: [none, ngu]
