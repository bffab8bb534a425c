# The time to solve a task with default PPO, and with more envs in larger minibatches. docs/speed.md has the outcome.
#   explore sweep fast --cores 1    # on an idle machine; report/runs.csv has the seconds
out: runs/fast
seeds: [100, 101, 102]
stop_at_return: 0.5
steps: 600_000
bonuses: [noveld]
envs:
  DoorKey-8x8: {env: MiniGrid-DoorKey-8x8-v0}
  DoorKey-8x8, batched: &door
    {env: explore_envs.grids:BatchedMiniGrid, env_options: {task: MiniGrid-DoorKey-8x8-v0}}
  DoorKey-8x8, 64 envs:
    <<: [*door, &many {num_envs: 64, agent_options: {rollout_steps: 64, batch_size: 512, epochs: 2}}]
  MultiRoom-N7-S4: {env: MiniGrid-MultiRoom-N6-v0, env_options: &size {minNumRooms: 7, maxNumRooms: 7, maxRoomSize: 4}}
  MultiRoom-N7-S4, batched: &rooms
    {env: explore_envs.grids:BatchedMiniGrid, env_options: {<<: *size, task: MiniGrid-MultiRoom-N6-v0}}
  MultiRoom-N7-S4, 64 envs: {<<: [*rooms, *many]}
  CartPole: &pole {env: CartPole-v1, stop_at_return: 475, bonuses: [none]}
  CartPole, 64 envs:
    <<: *pole
    env: gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv
    num_envs: 64
    agent_options: {batch_size: 512}
