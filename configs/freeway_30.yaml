# DQN with a CTS pseudo-count bonus, tuned to dodge Freeway's cars on a CPU.
# Holding UP scores 21. docs/results.md has its score.
env: ALE/Freeway-v5
num_envs: 16
steps: 850_000              # agent steps over all envs; each is 4 emulator frames

bonus: cts
beta: {start: 0.01, end: 0, steps: 50_000}   # once a crossing is found, the bonus only distracts

agent: dqn
agent_options:
  network: small
  duelling: true
  gamma: 0.98               # a crossing takes about 60 steps
  n_steps: 8
  monte_carlo_weight: 0
  replay_size: 100_000      # small, so that early intrinsic rewards are soon dropped
  learning_rate: {start: 7e-4, end: 0, steps: 850_000}   # at a steady rate the score wanders by a point
  train_every: 16
  batch_size: 64
  target_every: 2000
  epsilon_steps: 30_000
