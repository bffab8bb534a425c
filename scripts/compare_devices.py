"""Every bonus and deep agent on a device, against the CPU in fp32, on frames of Montezuma's Revenge.

python scripts/compare_devices.py [--device cuda] [--only rnd PPO]
"""

import argparse
import sys

import numpy as np

import explore
import explore_envs
from explore.bonuses.registry import BONUSES, option_defaults
from explore_agents import DQN, DQNSIL, PPO

GAME, ENVS = "ALE/MontezumaRevenge-v5", 4
TOLERANCE = {"fp32": 0.02, "bf16": 0.1}
SOON = {"learning_starts": 64, "replay_size": 1000}
AGENTS = {"PPO": (PPO, {}), "DQN": (DQN, SOON), "DQNSIL": (DQNSIL, SOON)}


def random_play(steps):
    env = explore_envs.make_atari(GAME, ENVS)
    decoder = explore.StepDecoder.for_env(env)
    decoder.reset(env.reset(seed=0)[0])
    actions = np.random.default_rng(0).integers(env.single_action_space.n, size=(2, steps, ENVS))
    halves = [[decoder.decode(action, *env.step(action)) for action in half] for half in actions]
    return (env.single_observation_space, env.single_action_space), *map(
        explore.Transitions.concatenate, halves
    )


def bonus_difference(name, device, precision, play):
    """Both start from what the CPU learned. The result is relative to the mean bonus."""
    spaces, earlier, later = play
    reference = explore.make_bonus(name, *spaces, device="cpu")
    other = explore.make_bonus(
        name, *spaces, device=device, **({"precision": "bf16"} if precision == "bf16" else {})
    )
    reference.observe(earlier)
    reference.update()
    other.load_state_dict(reference.state_dict())
    expected, found = reference.observe(later), other.observe(later)
    if not np.isfinite(list(other.update().values())).all():
        raise ArithmeticError("Its loss is not finite.")
    return np.abs(found - expected).mean() / max(np.abs(expected).mean(), 1e-30)


def agent_difference(name, device, precision, play):
    """It trains on the device and is loaded on the CPU. The result is the share of best actions that differ."""
    (cls, options), frames = AGENTS[name], play[2].obs.reshape(-1, *play[0][0].shape)
    agent = cls(explore_envs.make_atari(GAME, ENVS), device=device, precision=precision, **options).learn(256)
    loaded = cls.from_checkpoint(
        agent.checkpoint(replay=False) | {"logs": {}}, device="cpu", precision="fp32"
    )
    return np.mean(agent.predict(frames) != loaded.predict(frames))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", nargs="+", default=[*BONUSES, *AGENTS])
    args, play, failures = parser.parse_args(), random_play(16), 0
    print("| Part | Precision | Difference | Verdict |\n|---|---|--:|---|")
    for name in args.only:
        has_bf16 = name in AGENTS or "precision" in option_defaults(BONUSES[name])
        for precision in ["fp32", "bf16"][: 1 + has_bf16]:
            try:
                difference = (agent_difference if name in AGENTS else bonus_difference)(
                    name, args.device, precision, play
                )
                verdict = "ok" if difference <= TOLERANCE[precision] else "too large"
            except Exception as error:  # one part's failure must not hide the others'
                difference, verdict = np.nan, " ".join(repr(error).split())
            failures += verdict != "ok"
            print(f"| {name} | {precision} | {difference:.2%} | {verdict} |", flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
