"""Everything that defines a run, and agents by name."""

import copy
import inspect
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from explore.core.errors import InputError, unknown
from explore.core.imports import import_object
from explore.core.options import Count, Real, Weight, Whole
from explore_agents import tabular
from explore_agents.core.agent import SEEN_AS, Agent
from explore_agents.core.scores import RECENT_EPISODES
from explore_agents.core.settings import Lowercase, Options, Settings
from explore_agents.dqn import DQN
from explore_agents.dqn_sil import DQNSIL
from explore_agents.migrations import implied_options, renamed_options
from explore_agents.ppo import PPO
from explore_agents.runs.files import config_path, read_yaml, user_path
from explore_agents.runs.user_code import env_fingerprint, fingerprints, reference_to

AGENTS: dict[str, type[Agent]] = {
    "ppo": PPO,
    "dqn": DQN,
    "dqn-sil": DQNSIL,
    "q-learning": tabular.QLearning,
    "mbie": tabular.MBIE,
    "mbie-eb": tabular.MBIEEB,
    "r-max": tabular.RMax,
    "e3": tabular.E3,
    "beb": tabular.BEB,
    "recency": tabular.Recency,
    "frequency": tabular.Frequency,
    "uct": tabular.UCT,
}


def register_agent(name: str, cls: type[Agent]) -> None:
    """Make `cls` usable wherever an agent is named. A run records it as "module:Class", to find it again."""
    if AGENTS.setdefault(name.strip().lower(), _checked(cls)) is not cls:
        raise InputError(f"The agent name {name!r} is taken.")


def find_agent(name: str) -> type[Agent]:
    """The agent with this name, or at "module:Class"."""
    if ":" in name:
        return _checked(import_object(name))
    if name not in AGENTS:
        raise InputError(f"{unknown('agent', name, AGENTS)} Your own is given as module:Class.")
    return AGENTS[name]


def _checked(cls: object) -> type[Agent]:
    if not (isinstance(cls, type) and issubclass(cls, Agent)):
        raise InputError(f"An agent is a subclass of explore_agents.Agent, not {cls!r}.")
    if inspect.isabstract(cls):
        raise InputError(f"{cls.__name__} must define {' and '.join(sorted(cls.__abstractmethods__))}.")
    return cls


ConfigSource = Mapping[str, Any] | str | os.PathLike[str]
BONUS_KEYS = ("bonus_options", "beta", "normalize", "probes")
"""The keys that mean something only beside a bonus."""
MAY_CHANGE = (
    "steps",
    "stop_at_return",
    "device",
    "threads",
    "checkpoint_seconds",
    "eval_every",
    "eval_episodes",
    "eval_max_steps",
)
"""The keys that a resumed run may change."""
MOST_ENVS = 65_536


def _bonus_name(name: Any) -> Any:
    if name is None:
        return "none"
    name = reference_to(name)
    return name.strip().lower() if isinstance(name, str) and ":" not in name else name


def agent_name(name: Any) -> Any:
    """A user's agent is named by where it is, if it can be imported, so that any process finds it."""
    if isinstance(name, str) and ":" not in name:
        name = name.strip().lower()
    cls = AGENTS.get(name) if isinstance(name, str) else name
    if not isinstance(cls, type):
        return name
    own = next((key for key, known in AGENTS.items() if known is cls), name)
    reference = reference_to(cls)
    return reference if isinstance(reference, str) and not reference.startswith("explore_agents.") else own


def _agent_options(options: Any, known: ValidationInfo) -> Any:
    if not isinstance(options, Mapping):
        return {} if options is None else options
    options = renamed_options(options, known.data.get("version", 7), known.data.get("agent"))
    return {name: reference_to(value) for name, value in options.items()}


def folder_name(out: Any) -> Any:
    """None for an empty one."""
    return str(out) or None if isinstance(out, str | os.PathLike | int | float) else out


class RunConfig(Settings):
    """docs/runs.md describes each key."""

    version: Literal[1, 2, 3, 4, 5, 6, 7] = 7
    env: Annotated[str, BeforeValidator(reference_to)]
    env_options: Options = Field(default_factory=dict)
    num_envs: Annotated[Count, Field(le=MOST_ENVS)] | None = None
    bonus: Annotated[str, BeforeValidator(_bonus_name)] = "none"
    bonus_options: Options = Field(default_factory=dict)
    bonus_classes: Annotated[dict[str, str], BeforeValidator(lambda names: names or {})] = Field(
        default_factory=dict
    )
    beta: Annotated[Real | Literal["auto"] | dict[str, Any] | None, Lowercase] = None
    normalize: bool | None = None
    probes: Options = Field(default_factory=dict)
    agent: Annotated[str, BeforeValidator(agent_name)] = "ppo"
    agent_options: Annotated[dict[str, Any], BeforeValidator(_agent_options)] = Field(default_factory=dict)
    init: Annotated[str | None, BeforeValidator(folder_name)] = None
    steps: Count = 500_000
    stop_at_return: Real | None = None
    eval_every: Count | None = None
    eval_episodes: Annotated[Count, Field(le=10**7)] = 10
    eval_max_steps: Count | None = None
    seed: Whole = 0
    device: Annotated[str, Lowercase] = "auto"
    threads: Annotated[Count, Field(le=4096)] | None = None
    checkpoint_seconds: Weight = 60
    out: Annotated[str | None, BeforeValidator(folder_name)] = None

    def migrated(self) -> "RunConfig":
        """The same run, in today's format."""
        options = implied_options(self.agent, self.version) | self.agent_options
        update: dict[str, Any] = {"version": 7, "agent_options": options}
        if self.version < 4 and self.eval_max_steps == 27_000:  # then the default, which was written out
            update["eval_max_steps"] = None
        return self.model_copy(update=update)

    def seen_as(self) -> dict[str, Any]:
        """The agent's options that say how observations are read."""
        return {name: self.agent_options[name] for name in SEEN_AS if name in self.agent_options}

    def fingerprints(self) -> dict[str, str]:
        """A hash of each piece of the user's code that the run names."""
        options = self.bonus_options, self.agent_options, {"agent": self.agent}
        return fingerprints(self.bonus, *options) | env_fingerprint(self.env)

    def is_finished(self, steps: int, episodes: int, episode_return: float | None) -> bool:
        """A few lucky episodes are not enough to stop early."""
        if self.stop_at_return is not None and episode_return is not None and episodes >= RECENT_EPISODES:
            return steps >= self.steps or episode_return >= self.stop_at_return
        return steps >= self.steps


def load_config(source: ConfigSource | None, overrides: Mapping[str, Any]) -> RunConfig:
    """A config from a file or a dict. An override's key may be dotted, as in "agent_options.gamma"."""
    return parse_config(merged_values(source, overrides))


def parse_config(values: Mapping[str, Any]) -> RunConfig:
    return RunConfig.parse(values, "config key").migrated()


def merged_values(source: ConfigSource | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    values = read_values(source)
    if "envs" in values:
        raise InputError("This config has 'envs', as a sweep's does. Use `explore sweep`, or name one 'env'.")
    # Settings written for one bonus or agent would be wrong for the one that replaces it.
    choices = ("bonus", _bonus_name, BONUS_KEYS), ("agent", agent_name, ("agent_options",))
    for choice, name_of, own_keys in choices:
        if choice in values and choice in overrides and name_of(overrides[choice]) != name_of(values[choice]):
            values = {key: value for key, value in values.items() if key not in own_keys}
    for dotted, value in overrides.items():
        set_dotted(values, dotted, value)
    return values


def read_values(source: ConfigSource | None) -> dict[str, Any]:
    """A config's keys, unchecked, as a copy that may be changed."""
    if source is None or isinstance(source, Mapping):
        return copy.deepcopy(dict(source or {}))
    file = config_path(source)
    values = read_yaml(file)
    if isinstance(probes := values.get("probes"), dict):  # a file's paths start from its own folder
        probes |= {
            name: str(file.parent / user_path(path)) for name, path in probes.items() if isinstance(path, str)
        }
    return values


def set_dotted(values: dict[str, Any], dotted: str, value: Any) -> None:
    *sections, key = dotted.split(".")
    for section in sections:
        if values.get(section) is None:
            values[section] = {}
        values = values[section]
        if not isinstance(values, dict):
            raise InputError(f"Cannot set {dotted!r}: {section!r} is one value, not a section.")
    values[key] = value


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """Each single value under its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flattened(value).items()}
        else:
            flat[str(key)] = value
    return flat
