# MBIE-EB over cells that it finds in the pixels of Montezuma's Revenge. Nothing here is particular to the game:
# the agent sees grey screens, rewards and the end of a game, and not even its lives. docs/montezuma.md explains it.
env: ALE/MontezumaRevenge-v5
env_options:
  observe: screens          # at full size, since shrinking blurs the shades that identify the avatar
  frame_stack: 2
steps: 600_000              # agent steps of 4 emulator frames

agent: mbie-eb
agent_options:
  cells: avatar
  by_score: true
  action_repeat: 2
  gamma: 0.993              # per decision
  untried_value: 0.6        # in rewards, each clipped to 1
  optimism: 0.0012          # about 0.3 × untried_value × (1 − gamma)
  min_terminal_visits: 2
  rare_outcome_threshold: 0.05
  eval_temperature: 0.002
  eval_pessimism: 0.02
  planning_work: 20_000
  tolerance: 1e-3
