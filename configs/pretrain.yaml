# Explores the sparse MountainCar with its reward switched off. `explore sweep fine_tune` starts from these runs.
out: runs/pretrain
envs: {car: {env: explore/SparseMountainCar-v0}}
bonuses: [re3]
agent_options: {extrinsic_coef: 0, episodic_bonus: false}
steps: 50_000
seeds: [103, 104, 105]
