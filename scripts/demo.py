"""Trains DQN-SIL with CTS pseudo-counts until it leaves the first room of Montezuma's Revenge, and films it.

python scripts/demo.py [MOST_STEPS]
"""

import shlex
import statistics
import sys
from pathlib import Path

from explore_agents import evaluate
from explore_agents.core.memory import keep_freed_memory
from explore_agents.runs.terminal import progress_display
from explore_agents.runs.training import run

CONFIG = {"env": "ALE/MontezumaRevenge-v5", "bonus": "cts", "agent": "dqn-sil"}
KEY_AND_DOOR = 400
FIRST_LOOK, BETWEEN_LOOKS, GAME_STEPS = 250_000, 100_000, 800


def main(most_steps: int = 1_000_000) -> None:
    keep_freed_memory()
    folder, steps, score = None, 0, 0.0
    while score < KEY_AND_DOOR and steps < most_steps:
        steps = min(max(FIRST_LOOK, steps + BETWEEN_LOOKS), most_steps)
        with progress_display() as report:
            folder = run(None if folder else CONFIG, folder, {"steps": steps}, report)["out"]
        gif, game_steps = Path(folder) / "game.gif", min(GAME_STEPS, most_steps)
        score = statistics.median(evaluate(folder, 5, max_steps=game_steps, gif=gif)["returns"])
        print(
            f"After {steps:,} steps, the median of 5 games is {score:g}. The key and a door give {KEY_AND_DOOR}."
        )
    print(f"A game, with its bonus beneath: {gif}")
    print("For the pseudo-count curves, run this and open http://localhost:6006")
    print(" ", shlex.join([str(Path(sys.executable).with_name("tensorboard")), "--logdir", folder]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
