"""The size of the source, and the files that a reader meets in following three common paths."""

import sys
from pathlib import Path

import gymnasium

import explore
import explore_agents
from explore.checks import sample_transitions

ROOT = Path(__file__).parents[1]
SOURCE = {path for package in ("explore", "agents", "envs") for path in (ROOT / package).rglob("*.py")}


def print_files(name, work):
    work()  # once unwatched, for imports and compiling
    files = set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    work()
    sys.setprofile(None)
    names = sorted(path.relative_to(ROOT).as_posix() for path in files & SOURCE)
    print(f"\n{name}, {len(names)} files:", *names, sep="\n  ")


if __name__ == "__main__":
    lines = sum(len(path.read_text("utf-8").splitlines()) for path in SOURCE)
    print(f"{lines:,} lines in {len(SOURCE)} files")
    env = explore.wrap(gymnasium.make_vec("CartPole-v1", 4), "count", bins=8)
    env.reset(seed=0)
    print_files("Wrapped steps", lambda: [env.step(env.action_space.sample()) for _ in range(300)])
    agent = explore_agents.PPO(gymnasium.make_vec("CartPole-v1", 4))
    print_files("PPO with no bonus", lambda: agent.learn(1024))
    bonus = explore.make_bonus("rnd", env.single_observation_space, env.single_action_space)
    steps = sample_transitions(bonus, steps=8, envs=4)
    print_files("rnd", lambda: (bonus.observe(steps), bonus.update()))
