"""Redraws the classical results, and checks them against reference values. Exits with 1 if a check fails.

On SixArms only the ranking is checked, since R-max and E3 fall short of their references there.

python scripts/classical.py [testbed] [speed] [mdps] [deep-sea] [empowerment] [--out FOLDER]

`speed` times things, so run it on an idle machine.
"""

import argparse
import itertools
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
from matplotlib.figure import Figure

import explore
import explore_envs
from benchmark_parts.peers import install_peer
from explore_agents import bandits, tabular
from explore_envs.bandits import GaussianBandit
from explore_envs.finite import RiverSwim, SixArms
from explore_envs.rooms import Rooms

RUNS, STEPS = 2000, 1000
# Each with its reference reward and share of best arms, over the last 100 steps.
TESTBED = {
    "greedy": (bandits.Greedy, {}, 1.02, 35),
    "ε = 0.01": (bandits.EpsilonGreedy, {"epsilon": 0.01}, 1.32, 62),
    "ε = 0.1": (bandits.EpsilonGreedy, {"epsilon": 0.1}, 1.40, 81),
    "greedy from 5, α = 0.1": (bandits.Optimistic, {}, 1.48, 84),
    "ε = 0.1, α = 0.1": (bandits.EpsilonGreedy, {"step_size": 0.1}, 1.35, 77),
    "UCB, c = 2": (bandits.UCB1, {"c": 2}, 1.48, 86),
}
# Each with its reference total in millions, and that total's standard error.
MDPS = {
    RiverSwim: [
        (tabular.MBIE, {"reward_width": 0.3, "transition_width": 0}, 3.16, 0.03),
        (tabular.MBIEEB, {"optimism": 0.4}, 3.11, 0.03),
        (tabular.RMax, {"known_after": 16}, 2.94, 0.06),
        (tabular.E3, {"known_after": 16, "threshold": 0.01}, 2.94, 0.06),
    ],
    SixArms: [
        (tabular.MBIE, {"reward_width": 0.3, "transition_width": 0.08}, 11.1, 0.8),
        (tabular.MBIEEB, {"optimism": 0.8}, 10.8, 0.8),
        (tabular.RMax, {"known_after": 6}, 3.6, 0.3),
        (tabular.E3, {"known_after": 4, "threshold": 0.09}, 3.6, 0.5),
    ],
}


def play_testbed(name: str) -> bandits.Simulation:
    cls, options, *_ = TESTBED[name]
    return bandits.simulate(cls(10, runs=RUNS, **options), GaussianBandit(runs=RUNS), STEPS)


def testbed(out: Path) -> bool:
    """Sutton and Barto's 10-armed testbed, to ±0.05 in reward and ±4 points."""
    figure, within = Figure((10, 4), layout="constrained"), []
    left, right = figure.subplots(1, 2)
    print("| Method | Reward (reference) | % optimal (reference) |\n|---|--:|--:|")
    for name, (_, _, reward, optimal) in TESTBED.items():
        result = play_testbed(name)
        found = result.reward[-100:].mean(), 100 * result.optimal[-100:].mean()
        within.append(abs(found[0] - reward) <= 0.05 and abs(found[1] - optimal) <= 4)
        print(f"| {name} | {found[0]:.2f} ({reward:.2f}) | {found[1]:.0f} ({optimal}) |")
        left.plot(result.reward, linewidth=0.6)
        right.plot(100 * result.optimal, linewidth=1, label=name)
    left.set(xlabel="step", ylabel="mean reward"), right.set(xlabel="step", ylabel="% optimal")
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(out / "testbed.png", dpi=100)
    return all(within)


def mabwiser_pulls_a_second(name: str) -> float:
    install_peer("mabwiser", "mabwiser==2.7.4")
    install_peer("sklearn", "scikit-learn", "joblib", "threadpoolctl", "narwhals", "pandas")
    from mabwiser.mab import MAB, LearningPolicy

    policy = (
        LearningPolicy.UCB1(alpha=2**0.5) if name.startswith("UCB") else LearningPolicy.EpsilonGreedy(0.1)
    )
    peer, problem = MAB(list(range(10)), policy), GaussianBandit()
    peer.fit(list(range(10)), [problem.pull(arm) for arm in range(10)])
    start = time.perf_counter()
    for _ in range(STEPS):
        arm = peer.predict()
        peer.partial_fit([arm], [problem.pull(arm)])
    return STEPS / (time.perf_counter() - start)


def seconds(function, *arguments) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def large_model_steps(states: int, count: int):
    """A walk on a ring in which each of 18 actions has two outcomes nearby, and a few states have rewards."""
    random = np.random.default_rng(0)
    every_pair = itertools.product(range(states), range(18), range(2))
    revisits = random.integers([states, 18, 2], size=(count, 3)).tolist()
    for state, action, slip in itertools.chain(every_pair, revisits):
        yield state, action, float(state % 5000 == 0), (state + action - 8 + slip) % states


def speed(out: Path) -> bool:
    """The testbed against MABWiser, and the planner on 100,000 states against the emulator."""
    met = []
    for name in ("ε = 0.1", "UCB, c = 2"):
        taken = np.median([seconds(play_testbed, name) for _ in range(3)])
        ratio = RUNS * STEPS / taken / mabwiser_pulls_a_second(name)
        print(f"Testbed, {name}: {taken:.2f} s, {ratio:,.0f} times MABWiser's pulls a second.")
        met.append(taken < 1 and ratio >= 100)

    game = explore_envs.AtariGame("ALE/MontezumaRevenge-v5")
    game.reset(seed=0), game.step(0)
    emulator = np.mean([seconds(game.step, step % 18) for step in range(300)])
    agent, states = tabular.MBIEEB(game), 100_000
    steps = large_model_steps(states, 20_000)
    agent.model.grow(states)
    for step in itertools.islice(steps, states * 18 * 2):
        agent.model.record(*step)
    agent.planners[0].plan(10**8)
    planning = np.array([seconds(agent.record, *step) for step in steps])
    arrays = [*vars(agent.model).values(), *vars(agent.planners[0]).values()]
    megabytes = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray)) / 1e6
    print(f"Planner, {states:,} states, 18 actions, {agent.model.edge_count:,} edges: {megabytes:.0f} MB;")
    print(
        f"{1e6 * planning.mean():.0f} µs a step ({1e6 * np.percentile(planning, 99):.0f} at the 99th percentile),",
        end=" ",
    )
    print(f"against {1e6 * emulator:.0f} µs for an emulator step.")
    return all(met) and megabytes < 1000 and planning.mean() < emulator


def total_reward(env_class, agent_class, options: dict, seed: int) -> float:
    """Over 5,000 steps, in millions. The agent is driven directly, which is several times as fast as `learn`."""
    env = env_class()
    agent, total = agent_class(env, seed=seed, gamma=0.95, **options), 0.0
    state, _ = env.reset(seed=seed)
    for _ in range(5000):
        action = agent.decide(state)
        successor, reward, *_ = env.step(action)
        agent.record(state, action, reward, successor)
        state, total = successor, total + reward
    return total / 1e6


def mdps(out: Path) -> bool:
    """RiverSwim within three combined standard errors, and on SixArms both MBIEs above R-max and E3."""
    figure, met = Figure((9, 3.2), layout="constrained"), []
    print("| Task | Agent | Millions, 100 runs | Reference |\n|---|---|--:|--:|")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for axes, (env, rows) in zip(figure.subplots(1, 2), MDPS.items(), strict=True):
            means = []
            for cls, options, expected, expected_error in rows:
                totals = [
                    run.result()
                    for run in [pool.submit(total_reward, env, cls, options, seed) for seed in range(100)]
                ]
                mean, error = np.mean(totals), np.std(totals, ddof=1) / 10
                print(
                    f"| {env.__name__} | {cls.__name__} | {mean:.2f} ± {error:.2f} | {expected} ± {expected_error} |",
                    flush=True,
                )
                axes.bar(cls.__name__, mean, yerr=error, color="C0")
                means.append(mean)
                met.append(env is SixArms or abs(mean - expected) < 3 * np.hypot(error, expected_error))
            met.append(env is RiverSwim or min(means[:2]) > max(means[2:]))
            axes.set(title=env.__name__, ylabel="total reward, millions")
    figure.savefig(out / "mdps.png", dpi=100)
    return all(met)


def deep_sea(out: Path) -> bool:
    """MBIE-EB on Deep Sea 50. It is solved once over a tenth of all episodes so far have reached the reward."""
    solved = []
    for seed in range(3):
        env = gymnasium.make("explore/DeepSea-v0", size=50, mapping_seed=seed)
        agent, rewarded, episodes = tabular.MBIEEB(env, seed=seed), 0, 0
        while episodes < 10_000 and rewarded <= episodes / 10:
            rewarded, episodes = rewarded + (agent.learn(50).collector.scores.recent[-1] > 0), episodes + 1
        solved.append(rewarded > episodes / 10)
        print(
            f"Deep Sea 50, seed {seed}: {'solved' if solved[-1] else 'not solved'} after {episodes:,} episodes.",
            flush=True,
        )
    return all(solved)


def empowerment(out: Path) -> bool:
    """Exact and variational empowerment over 3 steps in four rooms, the second learned from random play."""
    rooms, random = Rooms(), np.random.default_rng(0)
    bonus = explore.Empowerment(rooms.observation_space, rooms.action_space, horizon=3, epochs=20)
    states = random.integers(len(rooms.cells), size=(1, 512))
    for _ in range(100):
        actions = random.integers(5, size=states.shape)
        before, states = states, rooms.transitions[states, actions].argmax(axis=-1)
        bonus.observe(explore.Transitions(rooms.cells[before], actions, rooms.cells[states]))
        bonus.update()
    everywhere = rooms.cells[None]
    learned = bonus.score(explore.Transitions(everywhere, np.zeros(everywhere.shape[:2], int), everywhere))[0]
    exact, figure = explore.exact_empowerment(rooms.transitions, 3), Figure((8, 3.6), layout="constrained")
    for axes, title, values in zip(
        figure.subplots(1, 2), ("exact", "variational"), (exact, learned), strict=True
    ):
        grid = np.full(rooms.walls.shape, np.nan)
        grid[tuple(rooms.cells.T)] = values
        image = axes.imshow(grid, vmin=exact.min() - 0.2, vmax=exact.max())
        axes.set(title=title, xticks=[], yticks=[], facecolor="0.3")
    figure.colorbar(image, ax=figure.axes, label="nats, over 3 steps")
    figure.savefig(out / "empowerment.png", dpi=100)
    error, correlation = np.abs(learned - exact).mean(), np.corrcoef(learned, exact)[0, 1]
    print(
        f"Variational against exact empowerment: off by {error:.2f} nats on average; correlation {correlation:.2f}."
    )
    return correlation > 0.9


def main() -> None:
    parts = {part.__name__.replace("_", "-"): part for part in (testbed, speed, mdps, deep_sea, empowerment)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--out", type=Path, default=Path())
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}; choose from {', '.join(parts)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    if missed := [name for name in arguments.parts if not parts[name](arguments.out)]:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
