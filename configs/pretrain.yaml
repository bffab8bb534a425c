# Explores the sparse MountainCar with its reward switched off. `explore sweep fine_tune` starts from these runs.
out: runs/pretrain
envs: {car: {env: explore/SparseMountainCar-v0}}
bonuses: [auto]
agent_options: {extrinsic_coef: 0}
steps: 50_000
seeds: [100, 101, 102]
