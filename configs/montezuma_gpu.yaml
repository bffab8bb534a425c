# PPO with a GPU's default network on Montezuma's Revenge. Four runs share one GPU and 16 cores.
#   explore sweep montezuma_gpu
out: runs/montezuma-gpu
envs:
  ALE/MontezumaRevenge-v5:
env_options: {max_episode_frames: 18_000}
bonuses: [cts, rnd]
seeds: [100, 101]
agent_options: {network: nature}
num_envs: 32
threads: 4
steps: 1_000_000
eval_every: 1_000_000
eval_episodes: 30
