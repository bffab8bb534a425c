# MiniGrid's MultiRoom with 12 large rooms, from the agent's own view alone. docs/results.md has the outcome.
#   explore sweep multiroom
out: runs/multiroom
seeds: [100, 101, 102]
num_envs: 32
agent_options: {rollout_steps: 128, batch_size: 512}
bonuses: [first-visit]
envs:
  MultiRoom-N12-S10:
    env: MiniGrid-MultiRoom-N6-v0
    env_options: {minNumRooms: 12, maxNumRooms: 12, maxRoomSize: 10}
    steps: 4_000_000
    stop_at_return: 0.6
