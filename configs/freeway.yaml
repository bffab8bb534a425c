# PPO with a CTS pseudo-count bonus on Freeway, sized for two CPU cores.
# The bonus is that of Bellemare et al. 2016, who used it with DQN and A3C.
# Holding UP scores 21, so a score near that shows that training works, not that exploration does.
env: ALE/Freeway-v5
num_envs: 16
steps: 500_000          # agent steps over all envs; each is 4 emulator frames

bonus: cts
beta: 0.01              # a state never seen gets 10 × beta

agent: ppo
agent_options:
  network: small        # 42×42 input; "nature" is the usual 84×84 network
  rollout_steps: 128    # per env
  epochs: 2
  learning_rate: 1e-3
