# PixelCNN pseudo-counts with DQN at the size of Ostrovski et al. 2017.
# It needs a GPU with 8 GB free for replay. NOT RUN TO THE END: it has only been started, on a CPU.
# Unlike the paper: Adam trains the agent, and the sum of reward and bonus is not clipped.
env: ALE/MontezumaRevenge-v5
num_envs: 1
steps: 37_500_000           # 150 million emulator frames

bonus: pixelcnn
beta: 1

agent: dqn
agent_options:
  network: nature
  n_steps: 1
  double: false
  monte_carlo_weight: 0.1   # as in open reimplementations
  replay_size: 1_000_000
  learning_starts: 50_000
  train_every: 4
  batch_size: 32
  target_every: 10_000
  learning_rate: 6.25e-5
  epsilon_end: 0.1
  epsilon_steps: 1_000_000
