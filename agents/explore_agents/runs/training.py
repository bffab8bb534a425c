"""Training a config into a run folder."""

import inspect
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from explore.errors import unknown
from explore.registry import option_defaults
from explore.schedule import plain_coefficient
from explore_agents.agent import Agent, torch_threads
from explore_agents.dqn import DQN
from explore_agents.environments import complete_env_options, make_vector_env, resolve_env_name
from explore_agents.ppo import PPO
from explore_agents.runs.config import ConfigSource, RunConfig, load_config
from explore_agents.runs.folder import RunFolder
from explore_envs import is_atari

AGENTS: dict[str, type[Agent]] = {"ppo": PPO, "dqn": DQN}


def train(config: ConfigSource | None = None, **overrides: Any) -> dict[str, Any]:
    """Train as `explore train` does, and return the run's summary with its folder under "out".

    Args:
        config: the path of a YAML file, or a dict of the same keys.
        overrides: keys that replace the config's.
    """
    return run(load_config(config, overrides))


def run(config: RunConfig, report: Callable[[Agent], None] | None = None) -> dict[str, Any]:
    """Train `config`, calling `report` as it goes. SIGINT and SIGTERM save and stop it."""
    folder = RunFolder.for_new_run(config)
    with built_agent(config, folder.path) as agent, _stop_requests() as stop:
        folder.create(_completed(config, agent))
        start = time.perf_counter()

        def after_each_round(agent: Agent) -> bool:
            if report is not None:
                report(agent)
            return stop.is_set()

        try:
            agent.learn(config.steps, after_each_round)
            folder.write_checkpoint(agent.checkpoint(), agent.steps)
        finally:
            summary = _summary(agent, config, time.perf_counter() - start)
            folder.write_summary(summary)
    return {**summary, "out": str(folder.path)}


@contextmanager
def built_agent(config: RunConfig, log_dir: Path | None) -> Iterator[Agent]:
    """The config's agent on its envs, which are closed afterwards."""
    if config.agent not in AGENTS:
        raise unknown("agent", config.agent, AGENTS)
    agent_class = AGENTS[config.agent]
    for option in config.agent_options:
        if option not in agent_class.settings_class.model_fields:
            raise unknown(f"{agent_class.__name__} option", option, agent_class.settings_class.model_fields)
    with ExitStack() as stack:
        env_options = config.env_options
        if config.threads is not None:
            stack.enter_context(torch_threads(config.threads))
            if is_atari(resolve_env_name(config.env)):
                env_options = {"threads": config.threads, **env_options}
        env = stack.enter_context(closing(make_vector_env(config.env, config.num_envs, env_options)))
        agent = agent_class(
            env,
            config.bonus,
            config.beta,
            config.seed,
            config.device,
            log_dir,
            normalize=config.normalize,
            bonus_options=config.bonus_options,
            **config.agent_options,
        )
        stack.callback(agent.curves.close)
        yield agent


def _completed(config: RunConfig, agent: Agent) -> RunConfig:
    """`config` with every default written out, so that it still gives this run if defaults change."""
    filled: dict[str, Any] = {
        "env_options": complete_env_options(config.env, config.env_options),
        "agent_options": agent.settings.model_dump(),
    }
    if agent.payer is not None:
        bonus = agent.payer.bonus
        defaults = {
            name: getattr(bonus, name, default) if default is None else default
            for name, default in option_defaults(type(bonus)).items()
            if name not in ("seed", "device") and default is not inspect.Parameter.empty
        }
        plain = {name: value for name, value in defaults.items() if isinstance(value, int | float | str)}
        filled |= {"bonus_options": plain | config.bonus_options, "beta": plain_coefficient(agent.payer.beta)}
        filled |= {"normalize": agent.payer.normalize}
    return config.model_copy(update=filled)


def _summary(agent: Agent, config: RunConfig, seconds: float) -> dict[str, Any]:
    scores = agent.collector.scores
    return {
        "steps": agent.steps,
        "seconds": seconds,
        "steps_per_second": agent.steps / seconds,
        "episode_return": scores.mean,
        "episodes": scores.episodes,
        "first_reward_step": scores.first_reward_step,
        "finished": agent.steps >= config.steps,
    }


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """An event that the first SIGINT or SIGTERM sets. A second signal acts as it normally would."""
    stop = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if in_main_thread}

    def put_back() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request_stop(*_: object) -> None:
        stop.set()
        put_back()

    for number in usual:
        signal.signal(number, request_stop)
    try:
        yield stop
    finally:
        put_back()
