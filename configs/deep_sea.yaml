# PPO with exact counts on Deep Sea 20 (Osband et al. 2020), where random play is rewarded
# once in a million episodes. The best return is 0.99. Compare with: --bonus none
env: explore/DeepSea-v0
env_options:
  size: 20
bonus: count
agent: ppo
steps: 500_000   # agent steps over all envs
