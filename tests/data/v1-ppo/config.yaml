version: 1
env: explore/DeepSea-v0
env_options:
  size: 3
num_envs: 2
bonus: rnd
bonus_options:
  batch_size: 256
  epochs: 1
  buffer_size: 32768
  width: 4
  learning_rate: 0.001
  precision: fp32
beta:
  start: 1.0
  end: 0.0
  steps: 1000
normalize: true
probes: {}
agent: ppo
agent_options:
  keys: null
  layout: null
  clip_reward: false
  task_weight: 1.0
  network: mlp
  hidden:
  - 4
  precision: fp32
  learning_rate: 0.001
  max_grad_norm: 0.5
  rollout_steps: 10
  epochs: 4
  batch_size: 256
  gamma: 0.99
  bonus_gamma: 0.99
  episodic_bonus: true
  gae_lambda: 0.95
  clip: 0.2
  entropy_weight: 0.01
  value_weight: 0.5
  normalize_advantage: true
  compile: false
steps: 60
seed: 0
device: auto
threads: 1
checkpoint_seconds: 60
