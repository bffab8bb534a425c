"""Our agents and Stable-Baselines3's, with the same networks and settings. Each function is one side of a row."""

from collections.abc import Iterator

import gymnasium
from gymnasium.vector import AutoresetMode

import explore_envs
from explore_agents import DQN, DQNSIL, PPO
from explore_agents.core.memory import keep_freed_memory

ENVS, ROLLOUT = 8, 128
PPO_SETTINGS = {"rollout_steps": ROLLOUT, "epochs": 4, "batch_size": 256, "learning_rate": 2.5e-4}
MANY_ENVS = {"rollout_steps": 64, "batch_size": 512, "epochs": 2}  # as in configs/fast.yaml
# One-step targets with no double Q or Monte Carlo part, since SB3 has only those.
DQN_SETTINGS = {
    "replay_size": 20_000,
    "learning_starts": 256,
    "train_every": 8,
    "batch_size": 32,
    "target_every": 8000,
}
PLAIN_TARGETS = {"n_steps": 1, "double": False, "monte_carlo_weight": 0, "learning_rate": 1e-4}


def _repeats(agent, steps: int) -> Iterator[int]:
    while True:
        agent.learn(steps, reset_num_timesteps=False) if hasattr(agent, "policy_class") else agent.learn(
            steps
        )
        yield steps


def ppo_on_atari(game="Freeway", envs=ENVS, device="cpu", **options) -> Iterator[int]:
    keep_freed_memory()
    env = explore_envs.make_atari(f"ALE/{game}-v5", envs)
    return _repeats(PPO(env, device=device, **PPO_SETTINGS | {"network": "nature"} | options), envs * ROLLOUT)


def default_ppo_on_montezuma(bonus: str | None = None) -> Iterator[int]:
    keep_freed_memory()
    env = explore_envs.make_atari("ALE/MontezumaRevenge-v5", PPO.default_envs)
    return _repeats(PPO(env, bonus, device="cpu"), 4096)


def ppo_on_cartpole(mode: str | None, **options) -> Iterator[int]:
    same_step = {"vector_kwargs": {"autoreset_mode": AutoresetMode.SAME_STEP}} if mode else {}
    env = gymnasium.make_vec("CartPole-v1", ENVS, mode, **same_step)
    return _repeats(PPO(env, device="cpu", **PPO_SETTINGS | options), 8 * ENVS * ROLLOUT)


def ppo_on_many_cartpoles() -> Iterator[int]:
    return _repeats(PPO(gymnasium.make_vec("CartPole-v1", 64), device="cpu", batch_size=512), 32_768)


def default_ppo(task: str, bonus: str | None = None) -> Iterator[int]:
    return _repeats(PPO(gymnasium.make_vec(task, PPO.default_envs, "sync"), bonus, device="cpu"), 8192)


def ppo_on_minigrid(task: str, batched: bool, many: bool = False, **options) -> Iterator[int]:
    from explore_envs.grids import BatchedMiniGrid

    make = BatchedMiniGrid if batched else gymnasium.make_vec
    envs, settings = (64, MANY_ENVS) if many else (PPO.default_envs, {})
    return _repeats(PPO(make(task, envs, **options), device="cpu", **settings), 8192)


def dqn_on_freeway(device="cpu", **options) -> Iterator[int]:
    keep_freed_memory()
    env = explore_envs.make_atari("ALE/Freeway-v5", ENVS)
    return _repeats(DQN(env, device=device, network="nature", **DQN_SETTINGS | PLAIN_TARGETS | options), 512)


def dqn_sil_on_montezuma(device="cpu") -> Iterator[int]:
    keep_freed_memory()
    env = explore_envs.make_atari("ALE/MontezumaRevenge-v5", DQNSIL.default_envs)
    return _repeats(DQNSIL(env, "cts", device=device), 8000)


def sb3_ppo(game: str) -> Iterator[int]:
    import stable_baselines3 as sb3  # here, so that the other rows run without it
    from stable_baselines3.common.env_util import make_vec_env

    from benchmark_parts.native_atari import NativeAtari

    policy, env, rollouts = (
        ("CnnPolicy", NativeAtari(ENVS), 1)
        if game == "Freeway"
        else ("MlpPolicy", make_vec_env(game, ENVS), 8)
    )
    model = sb3.PPO(policy, env, 2.5e-4, ROLLOUT, batch_size=256, n_epochs=4, ent_coef=0.01, device="cpu")
    return _repeats(model, rollouts * ENVS * ROLLOUT)


def sb3_dqn() -> Iterator[int]:
    import stable_baselines3 as sb3

    from benchmark_parts.native_atari import NativeAtari

    settings = {
        "buffer_size": 20_000,
        "learning_starts": 256,
        "batch_size": 32,
        "target_update_interval": 8000,
    }
    # train_freq counts steps of all 8 envs. Acting is greedy, as ours runs its network on every step.
    greedy = {"exploration_initial_eps": 0.01, "exploration_final_eps": 0.01}
    return _repeats(
        sb3.DQN("CnnPolicy", NativeAtari(ENVS), 1e-4, train_freq=1, device="cpu", **settings, **greedy), 512
    )
