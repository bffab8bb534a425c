# PPO with a CTS pseudo-count bonus on Montezuma's Revenge, sized for two CPU cores.
# Discounts and the non-episodic bonus return follow Burda et al. 2019; the network and the
# number of envs are far smaller. `--agent dqn-sil` is the deep agent that was built for such games.
env: ALE/MontezumaRevenge-v5
env_options:
  max_episode_frames: 18_000   # emulator frames: 4,500 agent steps
num_envs: 32
steps: 2_000_000               # agent steps over all envs

bonus: cts
beta: 0.01

agent: ppo
agent_options:
  network: small
  rollout_steps: 128           # per env
  gamma: 0.999                 # the task's rewards are hundreds of steps apart
  bonus_gamma: 0.99
  episodic_bonus: false        # dying does not end the bonus's return, so risks are worth taking
  entropy_weight: 0.001
