# Whether `auto` explores, and does no harm, on tasks of many kinds. docs/results.md has the outcome.
#   pip install ".[suite]" && pip install --no-deps minihack nle  # nle would pin an older Gymnasium
#   explore sweep suite
#   python scripts/suite_results.py runs/suite
# Defaults are tuned on the tasks marked "tuned", with seeds below 100. The others are only ever run to report.
# A task with `solved_at` is sparse: random play seldom or never earns that score.
out: runs/suite
seeds: [200, 201, 202]
steps: 100_000
eval_every: 10_000_000             # so only at the end
eval_episodes: 48
eval_max_steps: 1000               # which also cuts episodes that never end
bonuses: [none, auto]
envs:
  tuned Corridor with a step cost:
    {env: explore/Corridor-v0, env_options: {step_reward: -0.01, exit_reward: 0}, steps: 40_000, solved_at: 0.4}
  tuned Corridor with a decoy: {env: explore/Corridor-v0, env_options: {exit_reward: 0.1}, steps: 40_000, solved_at: 0.5}
  tuned Deep Sea 14: {env: explore/DeepSea-v0, env_options: {size: 14}, steps: 50_000, solved_at: 0.5}
  tuned Noisy TV in floats: {env: explore/NoisyTV-v0, env_options: {floats: true, screen_bits: 4}, solved_at: 0.5}
  tuned MountainCarContinuous: {env: MountainCarContinuous-v0, solved_at: 50}
  tuned MountainCar: {env: MountainCar-v0, solved_at: -170}
  tuned DoorKey-8x8: {env: MiniGrid-DoorKey-8x8-v0, steps: 200_000, solved_at: 0.5}
  tuned MiniHack Room-15x15:
    env: &variant explore_envs.variants:make
    env_options: {task: MiniHack-Room-15x15-v0, observation_keys: [chars_crop]}
    solved_at: 0.5
  tuned Zone: {env: explore/Zone-v0, steps: 30_000}
  tuned Regulator: {env: explore/Regulator-v0, steps: 50_000}
  tuned Lottery: {env: explore/Lottery-v0, steps: 50_000}
  tuned RiverSwim without end: {env: explore/RiverSwim-v0, env_options: {max_episode_steps: -1}, steps: 50_000}
  tuned FrozenLake: {env: FrozenLake-v1}
  tuned CartPole: {env: CartPole-v1, steps: 50_000}
  tuned Pendulum: {env: Pendulum-v1}
  tuned MinAtar Breakout: {env: *variant, env_options: {task: MinAtar/Breakout-v1}}
  tuned dm-control ball in cup:
    {env: *variant, env_options: {task: dm_control/ball_in_cup-catch-v0}, eval_episodes: 16, solved_at: 500}
  tuned PointMaze, corner to corner:
    env: *variant
    env_options:
      task: PointMaze_Medium-v3
      continuing_task: false
      maze_map:
        - [1, 1, 1, 1, 1, 1, 1, 1]
        - [1, r, 0, 1, 1, 0, 0, 1]
        - [1, 0, 0, 1, 0, 0, 0, 1]
        - [1, 1, 0, 0, 0, 1, 1, 1]
        - [1, 0, 0, 1, 0, 0, 0, 1]
        - [1, 0, 1, 0, 0, 1, 0, 1]
        - [1, 0, 0, 0, 1, 0, g, 1]
        - [1, 1, 1, 1, 1, 1, 1, 1]
    steps: 150_000
    eval_episodes: 16
    solved_at: 0.5
  tuned FrozenLake8x8: {env: FrozenLake8x8-v1, steps: 150_000, solved_at: 0.4}
  tuned MiniHack KeyRoom-S5:
    {env: *variant, env_options: {task: MiniHack-KeyRoom-S5-v0, observation_keys: [chars_crop]}, solved_at: 0.5}

  Taxi: {env: Taxi-v4, steps: 200_000, solved_at: -50, bonuses: &all [none, auto, count, simhash, noveld]}
  LavaCrossingS9N1: {env: MiniGrid-LavaCrossingS9N1-v0, steps: 150_000, solved_at: 0.5, bonuses: *all}
  MultiRoom-N4-S5: {env: MiniGrid-MultiRoom-N4-S5-v1, steps: 150_000, solved_at: 0.3, bonuses: *all}
  KeyCorridorS3R2: {env: MiniGrid-KeyCorridorS3R2-v0, steps: 150_000, solved_at: 0.5, bonuses: *all}
  dm-control pendulum swing-up:
    {env: *variant, env_options: {task: dm_control/pendulum-swingup-v0}, steps: 150_000, eval_episodes: 16, solved_at: 200, bonuses: *all}
  dm-control reacher:
    {env: *variant, env_options: {task: dm_control/reacher-easy-v0}, eval_episodes: 16, solved_at: 500, bonuses: *all}
  dm-control finger spin:
    {env: *variant, env_options: {task: dm_control/finger-spin-v0}, eval_episodes: 16, solved_at: 300, bonuses: *all}
  dm-control sparse balance:
    {env: *variant, env_options: {task: dm_control/cartpole-balance_sparse-v0}, eval_episodes: 16, solved_at: 500, bonuses: *all}
  dm-control point mass:
    {env: *variant, env_options: {task: dm_control/point_mass-easy-v0}, eval_episodes: 16, solved_at: 300, bonuses: *all}
  CliffWalking: {env: CliffWalking-v1, env_options: {max_episode_steps: 200}, solved_at: -50, bonuses: *all}
  Slippery CliffWalking: {env: CliffWalkingSlippery-v1, env_options: {max_episode_steps: 200}}
  Blackjack: {env: Blackjack-v1, steps: 50_000, eval_episodes: 4000}
  Chain without end: {env: explore/Chain-v0, env_options: {max_episode_steps: -1}, steps: 50_000}
  Acrobot with noise: {env: *variant, env_options: {task: Acrobot-v1, noise: 4}, steps: 60_000}
  LunarLander: {env: LunarLander-v3}
  MinAtar SpaceInvaders: {env: *variant, env_options: {task: MinAtar/SpaceInvaders-v1}}
  InvertedPendulum: {env: InvertedPendulum-v5, steps: 50_000, eval_episodes: 16}
  dm-control cart-pole swing-up: {env: *variant, env_options: {task: dm_control/cartpole-swingup-v0}, eval_episodes: 16}
  Reacher: {env: Reacher-v5}
  Hopper: {env: Hopper-v5, eval_episodes: 16}

  # Tuned tasks, written in ways that should change nothing.
  variant MountainCar:
    {env: *variant, env_options: {task: explore/SparseMountainCar-v0}, steps: 60_000, solved_at: 0.5, bonuses: auto}
  variant MountainCar, rewards times 1e-6:
    {env: *variant, env_options: {task: explore/SparseMountainCar-v0, reward_scale: 1.0e-06}, steps: 60_000, solved_at: 5.0e-7, bonuses: auto}
  variant MountainCar, rewards times 1e6:
    {env: *variant, env_options: {task: explore/SparseMountainCar-v0, reward_scale: 1000000}, steps: 60_000, solved_at: 500_000, bonuses: auto}
  variant MountainCar, loose bounds:
    {env: *variant, env_options: {task: explore/SparseMountainCar-v0, bound: 100}, steps: 60_000, solved_at: 0.5, bonuses: auto}
  variant MountainCar, infinite bounds:
    {env: *variant, env_options: {task: explore/SparseMountainCar-v0, bound: .inf}, steps: 60_000, solved_at: 0.5, bonuses: auto}
  variant MountainCar, offset:
    {env: *variant, env_options: {task: explore/SparseMountainCar-v0, offset: 1000}, steps: 60_000, solved_at: 0.5, bonuses: auto}
  variant MountainCar, 100 constants:
    {env: *variant, env_options: {task: explore/SparseMountainCar-v0, constants: 100}, steps: 60_000, solved_at: 0.5, bonuses: auto}
  variant Deep Sea, rewards times 1e-6:
    {env: *variant, env_options: {task: explore/DeepSea-v0, size: 14, reward_scale: 1.0e-06}, steps: 50_000, solved_at: 5.0e-7, bonuses: auto}
  variant Deep Sea, rewards times 1e6:
    {env: *variant, env_options: {task: explore/DeepSea-v0, size: 14, reward_scale: 1000000}, steps: 50_000, solved_at: 500_000, bonuses: auto}
  variant Deep Sea, rewards plus 10:
    {env: *variant, env_options: {task: explore/DeepSea-v0, size: 14, reward_offset: 10}, steps: 50_000, solved_at: 140.5, bonuses: auto}
  variant Deep Sea, rewards minus 10:
    {env: *variant, env_options: {task: explore/DeepSea-v0, size: 14, reward_offset: -10}, steps: 50_000, solved_at: -139.5, bonuses: auto}
  variant Deep Sea, flat in loose bounds:
    {env: *variant, env_options: {task: explore/DeepSea-v0, size: 14, bound: 100}, steps: 50_000, solved_at: 0.5, bonuses: auto}
  variant DoorKey-8x8, flat:
    {env: *variant, env_options: {task: MiniGrid-DoorKey-8x8-v0, keys: [image], flatten: true}, steps: 200_000, solved_at: 0.5, bonuses: auto}
