# Which bonus helps where: PPO and every bonus with default options. docs/results.md has the outcome.
#   explore sweep which_bonus
out: runs/which-bonus
seeds: [100, 101, 102, 103, 104]  # defaults are tuned on seeds below 100
stop_at_return: 0.5               # the mean of 100 episodes; no task's return is above 1
steps: 150_000
bonuses: [none, count, rnd, icm, e3b, noveld]
envs:
  Deep Sea 14:
    env: explore/DeepSea-v0
    env_options: {size: 14, pixels: true}
    steps: 100_000
    bonuses: [none, count, rnd, icm, e3b, noveld, simhash, cts, pixelcnn, vime, bass, ae-hash, cfn, disagreement]
  MountainCar:
    env: explore/SparseMountainCar-v0
    bonuses: [none, count, rnd, icm, e3b, noveld, simhash, cts, vime, re3, ride]
  Continuous MountainCar:
    env: explore/SparseMountainCarContinuous-v0
    bonuses: [none, count, rnd, icm, simhash, cts, vime]
  Noisy TV:
    env: explore/NoisyTV-v0
    steps: 100_000
  Noisy TV, switched off:
    env: explore/NoisyTV-v0
    env_options: {noisy: false}
    steps: 100_000
  Noisy TV, 8 pictures:
    env: explore/NoisyTV-v0
    env_options: {size: 9, screen_bits: 3}
    bonuses: [none, icm, disagreement]
  MultiRoom-N7-S4:
    env: MiniGrid-MultiRoom-N6-v0
    env_options: {minNumRooms: 7, maxNumRooms: 7, maxRoomSize: 4}
    bonuses: [none, ride, first-visit]
  DoorKey-8x8:
    env: MiniGrid-DoorKey-8x8-v0
    steps: 200_000
    bonuses: [none, count, rnd, icm, e3b, noveld, ngu, first-visit]
  Four rooms:
    env: explore/Rooms-v0
    steps: 100_000
    bonuses: [none, empowerment]
