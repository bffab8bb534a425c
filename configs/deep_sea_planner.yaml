# MBIE-EB (Strehl and Littman 2008) on Deep Sea 50, where random play is rewarded once in 10^15 episodes.
# The best return is 0.99.
env: explore/DeepSea-v0
env_options:
  size: 50
agent: mbie-eb
agent_options:
  optimism: 0.02   # an action tried n times gets a bonus of optimism × the largest reward / √n
steps: 250_000     # 5,000 episodes
