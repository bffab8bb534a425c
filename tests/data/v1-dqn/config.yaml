version: 1
env: explore/DeepSea-v0
env_options:
  size: 3
num_envs: 2
bonus: count
bonus_options:
  state_action: false
  batched: false
beta: 0.1
normalize: false
probes: {}
agent: dqn
agent_options:
  exploration: epsilon-greedy
  epsilon_start: 1.0
  epsilon_end: 0.01
  epsilon_steps: 10000
  temperature: 0.1
  vdbe_sigma: 1.0
  keys: null
  layout: null
  clip_reward: false
  task_weight: 1.0
  network: mlp
  hidden:
  - 4
  precision: fp32
  learning_rate: 0.001
  max_grad_norm: 10.0
  replay_size: 50
  learning_starts: 20
  train_every: 8
  batch_size: 4
  target_every: 500
  gamma: 0.99
  n_steps: 3
  monte_carlo_weight: 0.1
  double: true
  duelling: false
  rescore_bonus: false
steps: 60
seed: 0
device: auto
threads: 1
checkpoint_seconds: 60
