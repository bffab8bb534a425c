# Learns the sparse MountainCar with no bonus, from the runs of `explore sweep pretrain` and from scratch.
# A run from scratch gets the steps of both.
out: runs/fine-tune
envs: [explore/SparseMountainCar-v0]
bonuses:
  pretrained: {bonus: none, init: "runs/pretrain/car/auto/seed-{seed}", steps: 30_000}
  from scratch: {bonus: none, steps: 80_000}
solved_at: 0.5
seeds: [100, 101, 102]
