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
  life_loss_discount: 0.85      # a lost life keeps this share of the value that follows
  rare_outcome_threshold: 0.05  # do not plan on outcomes rarer than this
  min_terminal_visits: 2        # retry a fatal action, since sticky actions can be to blame
  eval_temperature: 0.002       # lets an evaluation episode escape a loop
  eval_pessimism: 0.02          # makes evaluation prefer well-tried actions
  planning_work: 20_000
  tolerance: 1e-3
