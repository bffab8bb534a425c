"""Our speed beside a baseline's, on real Atari frames, with preprocessing included. Run it on an idle machine.

python scripts/benchmark.py [--only CTS RND] [--repeats 5] [--gpu]
"""

import argparse
import functools
import sys
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).parents[1]))  # for the plain twins in tests/

import torch

from benchmark_parts import agents, bonuses, frames, rllte
from benchmark_parts.harness import Side, compare
from explore.networks.layers import has_bf16

side = functools.partial
FREEWAY, MONTEZUMA = "Freeway", "MontezumaRevenge"
DOOR_KEY = "minigrid:MiniGrid-DoorKey-8x8-v0"
PPO_KEEPS = dict.fromkeys(("count", "simhash", "cts", "icm", "rnd", "vime"), 0.8) | {"pixelcnn": 0.4}


class Row(NamedTuple):
    work: str
    ours: Side
    target: float | None
    """The least ratio to the baseline or, if there is none, the least rate."""


class Group(NamedTuple):
    """Rows that share a baseline."""

    baseline_name: str
    baseline: Side | None
    rows: list[Row]


def batched_minigrid(name: str, task: str, **options) -> Group:
    ppo = side(agents.ppo_on_minigrid, task, **options)
    rows = [
        Row(f"Batched MiniGrid under PPO, {name}", side(ppo, batched=True), 4),
        Row(f"Batched MiniGrid under PPO, {name}, 64 envs", side(ppo, batched=True, many=True), 4),
    ]
    return Group("MiniGrid's own envs", side(ppo, batched=False), rows)


def against_the_emulator(game: str) -> Group:
    rows = [
        Row(f"CTS, `observe`, {game}", side(bonuses.ours, "cts", game), 25),
        Row(f"CTS, `score`, {game}", side(bonuses.scoring, "cts", game), 25),
    ]
    if game in (FREEWAY, MONTEZUMA):
        rows += [
            Row(f"CTS through `wrap`, {game}", side(bonuses.through_wrap, "cts", game), 10),
            Row(f"SimHash, 256 bits, {game}", side(bonuses.ours, "simhash", game), 30),
        ]
    return Group("the emulator", side(frames.emulator, game), rows)


def against_rllte(name: str, **options) -> Group:
    row = Row(name, side(bonuses.ours, name.lower(), MONTEZUMA, **options), 3)
    return Group("rllte-core", side(rllte.bonus, name.lower(), MONTEZUMA), [row])


def cost_of_cts(network: str, target: float | None, **settings) -> Group:
    ppo = side(agents.ppo_on_atari, network=network, **settings)
    return Group(
        "with no bonus",
        ppo,
        [Row(f"PPO with CTS on Freeway, {network} network", side(ppo, bonus="cts"), target)],
    )


CPU = [
    *map(against_the_emulator, frames.ACTIONS),
    Group("the bare env", side(bonuses.cartpole, None), [
        Row(f"One CartPole through `wrap`, {name}", side(bonuses.cartpole, name), 0.333)
        for name in ("count", "simhash")
    ]),
    Group("a dict loop", bonuses.counts_in_a_dict, [Row("Counts of integer keys", bonuses.counts, 20)]),
    Group("rllte-core", side(rllte.bonus, "rnd", MONTEZUMA), [
        Row("RND, with the same networks", side(bonuses.ours, "rnd", MONTEZUMA, side=84), 4),
        Row("RND, with those in bf16", side(bonuses.ours, "rnd", MONTEZUMA, side=84, precision="bf16"), 6),
        Row("RND, default", side(bonuses.ours, "rnd", MONTEZUMA), None),
    ]),
    Group("rllte-core", side(rllte.bonus, "icm", MONTEZUMA), [
        Row("ICM, fp32", side(bonuses.ours, "icm", MONTEZUMA), 3),
        Row("ICM, bf16", side(bonuses.ours, "icm", MONTEZUMA, precision="bf16"), None),
    ]),
    against_rllte("E3B"),
    against_rllte("RIDE"),
    against_rllte("NGU"),
    against_rllte("Disagreement", hidden=256),
    Group("rllte-core", side(rllte.bonus, "re3", MONTEZUMA), [
        Row("RE3, searching 512 states as it does", side(bonuses.ours, "re3", MONTEZUMA, memory_size=512), 3),
        Row("RE3, searching 20,000", side(bonuses.ours, "re3", MONTEZUMA), None),
    ]),
    Group("", None, [Row(name, side(bonuses.ours, name.lower(), MONTEZUMA), None) for name in ("NovelD", "CFN")]),
    Group("an eager loop", side(bonuses.eager_pixelcnn, MONTEZUMA, steps=4), [
        Row("PixelCNN, exact", side(bonuses.ours, "pixelcnn", MONTEZUMA, steps=4), 2),
        Row("PixelCNN, approximate", side(bonuses.ours, "pixelcnn", MONTEZUMA, steps=4, approximate=True), 5),
    ]),
    Group("autograd per row", side(bonuses.vime_scoring, MONTEZUMA, batched=False), [
        Row("VIME's information gain", side(bonuses.vime_scoring, MONTEZUMA, batched=True), 50),
        Row("VIME from frames, with its encoder and update", side(bonuses.ours, "vime", MONTEZUMA), None),
    ]),
    Group("SB3", side(agents.sb3_ppo, FREEWAY), [
        Row("PPO on Freeway, fp32", agents.ppo_on_atari, 1.7),
        Row("PPO on Freeway, bf16", side(agents.ppo_on_atari, precision="bf16"), 2.5),
    ]),
    Group("SB3", side(agents.sb3_ppo, "CartPole-v1"), [
        Row("PPO on CartPole, from `make_vec`", side(agents.ppo_on_cartpole, None), 2),
        Row("PPO on CartPole, 8 single envs as SB3 has", side(agents.ppo_on_cartpole, "sync"), 2),
        Row("PPO on CartPole, 64 envs", agents.ppo_on_many_cartpoles, 3),
    ]),
    Group("SB3", agents.sb3_dqn, [
        Row("DQN on Freeway, fp32", agents.dqn_on_freeway, 2),
        Row("DQN on Freeway, bf16", side(agents.dqn_on_freeway, precision="bf16"), 2),
    ]),
    Group("the emulator", side(frames.emulator, MONTEZUMA), [
        Row("DQN-SIL with CTS on Montezuma", agents.dqn_sil_on_montezuma, 0.4),
    ]),
    cost_of_cts("nature", 0.95),
    cost_of_cts("small", None, envs=16, epochs=2),
    Group("with no bonus", agents.default_ppo_on_montezuma, [
        Row(f"Default PPO on Montezuma, `{name}`", side(agents.default_ppo_on_montezuma, name), target)
        for name, target in PPO_KEEPS.items()
    ]),
    Group("with no bonus", side(agents.default_ppo, "CartPole-v1"), [
        Row("Auto bonus under PPO on CartPole", side(agents.default_ppo, "CartPole-v1", "auto"), 0.67),
    ]),
    Group("with no bonus", side(agents.default_ppo, DOOR_KEY), [
        Row("Auto bonus under PPO on DoorKey", side(agents.default_ppo, DOOR_KEY, "auto"), 0.67),
    ]),
    batched_minigrid("DoorKey-8x8", "MiniGrid-DoorKey-8x8-v0"),
    batched_minigrid("MultiRoom-N7-S4", "MiniGrid-MultiRoom-N6-v0", minNumRooms=7, maxNumRooms=7, maxRoomSize=4),
    Group("not compiled", side(agents.ppo_on_cartpole, "sync"), [
        Row("Compiled PPO on CartPole", side(agents.ppo_on_cartpole, "sync", compile=True), None),
    ]),
]  # fmt: skip

_ON_GPU = side(
    agents.ppo_on_atari, MONTEZUMA, frames.ENVS, "cuda", bonus="rnd", batch_size=1024, precision="bf16"
)
GPU = [
    Group("", None, [
        Row("CTS on the GPU", side(bonuses.ours, "cts", MONTEZUMA, "cuda"), 1_000_000),
        Row("SimHash on the GPU", side(bonuses.ours, "simhash", MONTEZUMA, "cuda"), None),
        Row("RND on the GPU", side(bonuses.ours, "rnd", MONTEZUMA, "cuda", precision="bf16", batch_size=1024), 300_000),
        Row("DQN on Freeway on the GPU", side(agents.dqn_on_freeway, "cuda"), None),
        Row("DQN-SIL with CTS on Montezuma on the GPU", side(agents.dqn_sil_on_montezuma, "cuda"), None),
    ]),
    Group("the emulator", side(frames.emulator, MONTEZUMA), [
        Row("PPO with RND on Montezuma on the GPU", _ON_GPU, 0.7),
        Row("PPO with RND on the GPU, compiled with CUDA graphs", side(_ON_GPU, compile=True), 0.7),
    ]),
]  # fmt: skip


def print_group(group: Group, repeats: int) -> None:
    sides = [row.ours for row in group.rows] + ([group.baseline] if group.baseline else [])
    games = {game for row in group.rows for game in getattr(row.ours, "args", ()) if game in frames.ACTIONS}
    recordings = {game: frames.record(game) for game in games}
    results = compare(sides, repeats, functools.partial(frames.receive, recordings))
    for row, ours in zip(group.rows, results, strict=False):
        cells = [row.work, f"{ours.rate:,.0f}"]
        if group.baseline:
            theirs = results[-1]
            measure, unit, memory = ours.rate / theirs.rate, "×", f" ({theirs.megabytes:,.0f})"
            cells += [f"{theirs.rate:,.0f}, {group.baseline_name}", f"{measure:.3g}×"]
        else:
            measure, unit, memory = ours.rate, "/s", ""
            cells += ["", ""]
        verdict = (
            ""
            if row.target is None
            else f"{row.target:,}{unit}, {'met' if measure >= row.target else '**missed**'}"
        )
        print(
            "|",
            " | ".join([*cells, verdict, f"{ours.megabytes:,.0f}{memory}", f"{ours.start_up:.1f}"]),
            "|",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="WORD", help="rows whose names start with these"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--gpu", action="store_true", help="the GPU's rows in place of the CPU's")
    arguments = parser.parse_args()
    only_fp32 = not arguments.gpu and not has_bf16(torch.device("cpu"))
    if only_fp32:
        print("This CPU has no bfloat16 arithmetic, so the bf16 rows are left out.\n")
    print(
        "| Work | Ours, a second | Baseline, a second | Ratio | Target | Peak MB (baseline's) | Start-up, s |"
    )
    print("|---|--:|---|--:|---|--:|--:|")
    for group in GPU if arguments.gpu else CPU:
        rows = [row for row in group.rows if row.work.startswith(tuple(arguments.only))]
        rows = [row for row in rows if not (only_fp32 and "bf16" in row.work)]
        if group.baseline_name == "rllte-core" and rows:
            rllte.install()
        if rows:
            print_group(group._replace(rows=rows), arguments.repeats)


if __name__ == "__main__":
    main()
