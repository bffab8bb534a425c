# Learns the sparse MountainCar with no bonus, from the runs of `explore sweep pretrain` and from scratch.
# A run from scratch gets the steps of both.
out: runs/fine-tune
envs: {car: {env: explore/SparseMountainCar-v0}}
bonuses:
  pretrained: {bonus: none, init: "runs/pretrain/car/re3/seed-{seed}", steps: 30_000}
  from scratch: {bonus: none, steps: 80_000}
solved_at: 0.5
seeds: [103, 104, 105]
