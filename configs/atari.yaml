# The seven core bonuses and no bonus on Freeway and Montezuma's Revenge. docs/results.md has the outcome.
#   explore sweep atari
out: runs/atari
seeds: [100, 101]                  # defaults are tuned on seeds below 100
steps: 1_000_000
eval_every: 1_000_000              # and at the end of a shorter run
agent_options: {network: small}    # the default without a GPU
bonuses: [none, count, simhash, cts, pixelcnn, icm, rnd, vime]
envs:
  Freeway DQN:
    env: ALE/Freeway-v5
    agent: dqn
    steps: 150_000
    seeds: [100, 101, 102]
  Montezuma PPO:
    env: ALE/MontezumaRevenge-v5
    env_options: {max_episode_frames: 18_000}  # 4,500 steps, as in Burda et al. 2019
    eval_episodes: 30
  Montezuma DQN:
    env: ALE/MontezumaRevenge-v5
    env_options: {max_episode_frames: 18_000}
    eval_episodes: 30
    agent: dqn
    bonuses: [none, cts]
