# Which bonus helps where: default PPO with every bonus at its defaults. docs/results.md has the outcome.
#   explore sweep which_bonus
out: runs/which-bonus
seeds: [100, 101, 102]  # defaults are tuned on seeds below 100
stop_at_return: 0.5     # the mean of 100 episodes; no task's return is above 1
steps: 100_000
bonuses:
  [none, auto, count, simhash, cts, cfn, rnd, icm, vime, disagreement, re3, first-visit, e3b, noveld, ride, ngu, etd]
envs:
  Deep Sea 14:
    env: explore/DeepSea-v0
    env_options: {size: 14, pixels: true}
    steps: 60_000
    bonuses: [none, auto, count, simhash, cts, cfn, rnd, icm, vime, disagreement, re3, first-visit, e3b, noveld, ride,
              ngu, etd, pixelcnn, bass, ae-hash]  # the last three need pictures
  MountainCar: {env: explore/SparseMountainCar-v0}
  Noisy TV: {env: explore/NoisyTV-v0, env_options: {size: 9}}
  MultiRoom-N7-S4:
    env: explore_envs.grids:BatchedMiniGrid
    env_options: {task: MiniGrid-MultiRoom-N6-v0, minNumRooms: 7, maxNumRooms: 7, maxRoomSize: 4}
