# DQN with a CTS pseudo-count bonus and the mixed Monte Carlo target (Bellemare et al. 2016), sized for a CPU.
# Their network is larger, and their targets are one-step. Compare with: --bonus none
env: ALE/Freeway-v5
num_envs: 16
steps: 100_000              # agent steps over all envs; each is 4 emulator frames

bonus: cts
beta: 0.01                  # a state never seen gets 10 × beta

agent: dqn
agent_options:
  network: small
  monte_carlo_weight: 0.1
  epsilon_steps: 50_000     # ε falls from 1 to 0.01 over these
