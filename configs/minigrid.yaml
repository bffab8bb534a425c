# Two hard MiniGrid tasks, in which the policy and the bonus see only the agent's own view.
#   explore sweep minigrid
out: runs/minigrid
seeds: [100, 101, 102]
steps: 3_000_000
agent_options: {rollout_steps: 128}
bonuses:
  ngu:
    bonus_options: {largest_factor: 1}  # the episodic part alone: every episode has a new map
envs:
  KeyCorridorS3R3: {env: MiniGrid-KeyCorridorS3R3-v0, stop_at_return: 0.8}
  MultiRoom-N6: {env: MiniGrid-MultiRoom-N6-v0, stop_at_return: 0.6}
