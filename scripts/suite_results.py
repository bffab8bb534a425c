"""The tables of `explore sweep suite`: what `auto` keeps of the gain over random play, and which tasks it solves.

python scripts/suite_results.py runs/suite          the included PPO, from the sweep's folders
python scripts/suite_results.py --sb3 runs/suite    trains Stable-Baselines3's PPO too, with `attach` and without

Random play's scores and SB3's are kept in the first folder, so the script can be stopped.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

import explore
from explore_agents import evaluate_policy
from explore_agents.core.environments import make_vector_env
from explore_agents.runs.sweep_plan import load_sweep

FOR_SB3 = (
    "Slippery CliffWalking",
    "CliffWalking",
    "Chain without end",
    "Acrobot with noise",
    "LunarLander",
    "InvertedPendulum",
)


class Player:
    """A policy from a function of a batch of observations."""

    def __init__(self, choose):
        self.act = lambda obs, state, **_: (choose(obs), None)


def evaluated(config, choose):
    """As a run evaluates at its end. With no `choose`, random play."""
    env = make_vector_env(config.env, 16, config.env_options)
    env.action_space.seed(config.seed)
    player = Player(choose or (lambda _: env.action_space.sample()))
    limits = {"seed": config.seed, "max_steps": config.eval_max_steps}
    return evaluate_policy(player, env, config.eval_episodes, **limits)["episode_return"]


def sb3_score(config):
    """SB3's defaults, with its rollout of 2,048 steps spread over 8 envs."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    envs = [lambda env=env: env for env in make_vector_env(config.env, 8, config.env_options).envs]
    model = PPO("MlpPolicy", DummyVecEnv(envs), n_steps=256, seed=config.seed, device="cpu")
    if config.bonus != "none":
        explore.sb3.attach(model, config.bonus)
    model.learn(config.steps)
    return evaluated(config, lambda obs: model.predict(obs)[0])


def kept(path, compute):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(compute()), "utf-8")
    return float(path.read_text("utf-8"))


def listed(scores):
    return "; ".join(f"{score:,.0f}" if abs(score) >= 100 else f"{score:.3g}" for score in scores).replace(
        "-", "−"
    )


def standard_error(scores):
    return np.std(scores, ddof=1) / np.sqrt(len(scores))


def harm_row(task, chance, scores):
    """Where no bonus gains nothing over random play, there is no share to keep. Many seeds get a mean and error."""
    both = scores["none"], scores["auto"]
    gain, with_auto = (np.mean(each) - chance for each in both)
    share = f"{with_auto / gain:.0%}" if gain > 0.05 * abs(with_auto) else ""
    cells = list(map(listed, both))
    if min(map(len, both)) > 5:
        cells = [f"{listed([np.mean(each)])} ± {listed([standard_error(each)])}" for each in both]
        if share:
            error = np.hypot(standard_error(both[1]), standard_error(both[0]) * with_auto / gain) / gain
            share += f" ± {error:.0%}"
    return f"| {task} | {listed([chance])} | {' | '.join(cells)} | {share} |"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sweeps", nargs="+", type=Path)
    parser.add_argument("--sb3", nargs="*", metavar="TASK", help="by default, six of the untouched tasks")
    args = parser.parse_args()
    torch.set_num_threads(1)
    planned, found = load_sweep("suite", {})[1], {}
    tasks = {run.env: run for run in reversed(planned)}
    folder = args.sweeps[0] / "others"
    if args.sb3 is None:
        for sweep in args.sweeps:
            for row in csv.DictReader((sweep / "report/runs.csv").read_text("utf-8").splitlines()):
                found[row["env"], row["variant"], int(row["seed"])] = float(row["eval_score"])
    else:
        for run in planned:
            if run.env in (args.sb3 or FOR_SB3) and run.variant in ("none", "auto"):
                score = kept(folder / "sb3" / run.folder, lambda run=run: sb3_score(run.config))
                found[run.env, run.variant, run.config.seed] = score
    scores = defaultdict(lambda: defaultdict(list))
    for task, bonus, seed in sorted(found, key=lambda key: key[2]):
        scores[task][bonus].append(found[task, bonus, seed])
    scores = {run.env: scores[run.env] for run in planned if run.env in scores}

    print("| Task | Random | No bonus | `auto` | Kept |\n|---|--:|---|---|--:|")
    for task, by_bonus in scores.items():
        if {"none", "auto"} <= by_bonus.keys():
            run = tasks[task]
            chance = kept(folder / "random" / run.folder, lambda run=run: evaluated(run.config, None))
            print(harm_row(task, chance, by_bonus))
    bonuses = list(dict.fromkeys(bonus for by_bonus in scores.values() for bonus in by_bonus))
    print("\n| Task | Solved at |", " | ".join(bonuses), "|\n|---|--:|" + "--:|" * len(bonuses))
    for task, by_bonus in scores.items():
        if (mark := tasks[task].solved_at) is not None:
            cells = (by_bonus.get(bonus, []) for bonus in bonuses)
            counts = [
                f"{sum(score >= mark for score in each)} of {len(each)}" if each else "" for each in cells
            ]
            print(f"| {task} | {mark:g} |", " | ".join(counts), "|")


if __name__ == "__main__":
    main()
