# MBIE-EB (Strehl and Littman 2008) over cells read from the RAM of Montezuma's Revenge.
# It starts every game from the true start, and never restores the emulator. docs/montezuma.md explains it.
env: ALE/MontezumaRevenge-v5
env_options:
  observe: ram
  diagonals: false          # 10 actions in place of 18
steps: 700_000              # agent steps of 4 emulator frames

agent: mbie-eb
agent_options:
  key: explore_envs.montezuma:cell
  by_score: true            # treasure that is taken stays taken
  action_repeat: 2          # one cell's width at walking pace
  gamma: 0.995              # per decision
  untried_value: 1.5        # in rewards, each clipped to 1
  optimism: 0.002           # about 0.3 × untried_value × (1 − gamma)
  planning_ends: life
  life_loss_discount: 0.85           # a death keeps this share of what comes after it
  rare_outcome_threshold: 0.05           # it does not wait about for luck
  min_terminal_visits: 2            # sticky actions make some first deaths bad luck
  eval_temperature: 0.002             # lets an evaluation game slip out of a loop
  eval_pessimism: 0.02             # and keeps it to moves that it knows well
  planning_work: 20_000
  tolerance: 1e-3
