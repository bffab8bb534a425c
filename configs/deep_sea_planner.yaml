# MBIE-EB (Strehl and Littman 2008) on Deep Sea 50, where random play is rewarded once in 10^15 episodes.
# The best return is 0.99.
env: explore/DeepSea-v0
env_options:
  size: 50
agent: mbie-eb
agent_options:
  optimism: 0.02   # each pair's bonus is this share of the largest reward, over the root of its visits
steps: 250_000     # 5,000 episodes
