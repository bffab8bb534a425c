# RND with PPO at the size of Burda et al. 2019, who report a mean of 8,152. It needs a GPU and many cores.
# NOT RUN TO THE END: it has only been started.
# Unlike the paper: the policy has the Nature network, and RND's statistics start from the first rollout.
env: ALE/MontezumaRevenge-v5
env_options:
  max_episode_frames: 18_000
num_envs: 128
steps: 491_520_000          # 30,000 rollouts, or 1.97 billion emulator frames

bonus: rnd
bonus_options:
  side: 84                  # selects the paper's networks
  batch_size: 4096
  epochs: 1                 # as many samples as the paper's four epochs on a quarter of the data
beta: 1

agent: ppo
agent_options:
  extrinsic_coef: 2         # the intrinsic reward has weight 1
  network: nature
  rollout_steps: 128        # per env
  epochs: 4
  batch_size: 4096
  learning_rate: 1e-4
  gamma: 0.999
  bonus_gamma: 0.99
  episodic_bonus: false
  clip: 0.1
  entropy_weight: 0.001
  normalize_advantage: false
  max_grad_norm: null
