"""What every agent shares: its env, its bonus, its curves, and saving."""

import functools
import os
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar, Self

import gymnasium
import numpy as np
import psutil
import torch
from ale_py.env import AtariEnv
from ale_py.vector_env import AtariVectorEnv

from explore.bonuses.registry import BonusChoice
from explore.core.arrays import NumpyArray, Tree, resolve_device, to_numpy
from explore.core.bonus import Bonus
from explore.core.errors import InputError, integer
from explore.core.modes import default_modes
from explore.core.options import Whole, checked
from explore.core.ring import Ring
from explore.core.schedule import Coefficient
from explore.core.seeding import generator, seeded_globals
from explore.core.state import Saved, Stateful, save_state
from explore.core.transitions import HostTransitions, Transitions
from explore.core.unlisted import Unlisted, is_ours
from explore.logs.bonus_curves import log_extrinsic_reward, log_scaled
from explore.logs.episodes import IntrinsicReturns
from explore.logs.logger import Logger
from explore.recipe import BonusRecipe
from explore.spaces import Codec
from explore.wrappers.base import find_wrapper, find_wrappers
from explore_agents.core import saving
from explore_agents.core.checkpoint import INTRINSIC_KEY, SpacesOnly, require_listed_attributes
from explore_agents.core.collector import Collector, Step, Timers
from explore_agents.core.distributed import ranks_of
from explore_agents.core.env_state import OBSERVATIONS, WRAPPER_NAMES, EnvState
from explore_agents.core.environments import AnyVectorEnv, agent_env
from explore_agents.core.policy import CheckedPolicy, NormalizedPolicy, Policy, bare, per_row
from explore_agents.core.run_checkpoints import read_agent
from explore_agents.core.settings import AgentSettings
from explore_agents.core.turns import Turns
from explore_envs import AtariGame

ROUND = 1000
"""Steps between points on the curves, for agents that have no rollouts."""
SEEN_AS = ("keys", "layout", "reading")
"""The settings that say how observations are read, which the bonus shares."""
_MOST_IDLE_CALLS, _MOST_STEPS_UNPAID = 1000, 50_000
_TWO_BONUSES = (
    "This env is wrapped with a bonus already. Pass the plain env with bonus=, or leave bonus= out."
)


def _is_built_in(cls: type) -> bool:
    return is_ours(cls.__module__) and cls is not Agent and issubclass(cls, Agent)


class Agent(Stateful, ABC):
    """An agent on one env or a vector env.

    To write one, define `build`, `advance` and `get_policy`.

    Args:
        env: a Gymnasium `Env` or `VectorEnv`, plain or made by `explore.wrap`.
        bonus: a name, a `Bonus`, or None.
        beta, normalize: as for `explore.wrap`.
        bonus_options: keywords for a bonus given by name.
        log_dir: a folder for TensorBoard curves and pictures.
        probes: observations by name, whose pseudo-counts get curves.
        options: the agent's own settings.
    """

    stateful: ClassVar[Saved] = {
        "collector": "collector",
        INTRINSIC_KEY: "intrinsic",
        "random": "random",
        "timers": "timers",
        "turns": "turns",
    }
    settings_class: ClassVar[type[AgentSettings]] = AgentSettings
    settings: AgentSettings
    default_envs = 16
    """How many envs a run gives it."""
    action_repeat = 1
    """The steps that each of its actions is held for."""
    spans_ranks = False
    """Whether it can learn on an `AcrossRanks` env."""
    first_explorer_share: float | None = None
    """If set, beta="auto" adds a second policy, at first with this share of the steps. `exploring` marks its envs."""
    bonus_update_every = 512
    """Transitions between updates of the bonus, unless `update_every` is set."""
    normalize_by_default: ClassVar[bool | None] = None
    """In place of the bonus's own, for an agent that scales the bonus itself."""

    def __init__(
        self,
        env: gymnasium.Env[Any, Any] | AnyVectorEnv,
        bonus: BonusChoice | None = None,
        beta: Coefficient | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
        log_dir: str | os.PathLike[str] | None = None,
        *,
        normalize: bool | None = None,
        bonus_options: Mapping[str, Any] | None = None,
        probes: Mapping[str, Tree] | None = None,
        **options: Any,
    ) -> None:
        self.env = agent_env(env)
        self.seed: int = checked("seed", seed, Whole)
        self.device = resolve_device(device)
        self.ranks = ranks_of(self.env)
        self.logger = Logger(None if self.ranks.rank else log_dir)
        self.timers = Timers()
        # Predictions have their own stream, so that evaluating never changes how training goes on.
        self.random = generator(self.seed, "agent")
        self._prediction_random = generator(self.seed, "predict")
        self._prediction_state = None
        seen_as = {name: options[name] for name in SEEN_AS if name in options}
        self.observations = Codec(self.env.single_observation_space, **seen_as)
        if device == "auto" and not self.suits_a_gpu(self.observations, options):
            self.device = torch.device("cpu")
        defaults = self._common_defaults() | self.defaults(options)
        self.settings = self.settings_class.parse(defaults | options, f"{type(self).__name__} option")
        self._check_ranks()
        self.collector = Collector(
            self.env, self.seed, self.logger, self.timers, self.action_mask, self.settings.log_info
        )
        self._wrapped_returns = IntrinsicReturns(self.logger)
        self._recipe = self._bonus_recipe(bonus, beta, normalize, bonus_options or {}, probes)
        self.intrinsic = None
        if self._recipe is not None:
            common = {name: getattr(self.settings, name) for name in SEEN_AS}
            common |= {"seed": self.seed, "device": self.device, **self.bonus_defaults(self._recipe.bonus)}
            spaces = self.env.single_observation_space, self.env.single_action_space
            self.intrinsic = self._recipe.build(*spaces, common, self.logger)
        self.collector.used = self.observations.union([] if self.bonus is None else [self.bonus.observations])
        self.collector.decoder.counts_rewards = self.settings.extrinsic_coef != 0
        self.turns = None
        auto = None if self.intrinsic is None else self.intrinsic.auto
        if auto is not None and self.first_explorer_share is not None and self.settings.extrinsic_coef:
            auto.is_only_reward = True
            self.turns = Turns(self.env.num_envs, self.first_explorer_share, self.logger)
            self.collector.games.unscored = self.turns.mixed
        for wrapper in find_wrappers(self.env):
            wrapper.intrinsic.follow_clipped_rewards(self.settings.clip_reward * self.settings.extrinsic_coef)
        self.env_state = EnvState(self.env)
        modes = default_modes() if any(map(_is_built_in, type(self).__mro__)) else nullcontext()
        with modes, seeded_globals(self.seed, "agent"):  # for networks and draws of a user's own
            self.build()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Whichever class makes a policy, it gets the statistics that its observations were normalised by."""
        super().__init_subclass__(**kwargs)
        if (own := vars(cls).get("get_policy")) is not None:
            with_statistics = functools.wraps(own)(lambda self: self._with_statistics(own(self)))
            cls.get_policy = with_statistics  # type: ignore[method-assign]

    @classmethod
    def suits_a_gpu(cls, observations: Codec, options: Mapping[str, Any]) -> bool:
        """Whether device="auto" takes a GPU. It costs a wait each step, which a small network never wins back."""
        return True

    @classmethod
    def policy_settings(cls) -> set[str]:
        """The settings that a run which starts from this agent's policy takes over."""
        return cls.settings_class.model_fields.keys() - AgentSettings.model_fields.keys() | set(SEEN_AS)

    def defaults(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that depend on the env, or on the `options` given."""
        return {}

    @classmethod
    def chosen_beta(cls, given: Coefficient | None, for_atari_score: bool) -> Coefficient | None:
        """The coefficient to use, for the one that the user gave. None is the bonus's own."""
        return given

    def bonus_defaults(self, bonus: BonusChoice) -> dict[str, Any]:
        """Options for a bonus given by name, where it takes them and they are not given."""
        return {}

    @abstractmethod
    def build(self) -> None:
        """Make what the agent learns in."""

    @abstractmethod
    def advance(self, until: int) -> None:
        """Act and learn for a short while, stopping early once `self.steps` reaches `until`."""

    @abstractmethod
    def get_policy(self) -> Policy:
        """What acts without this agent's env, optimiser or bonus. It may share weights with the agent."""

    def policy_for(self, env: AnyVectorEnv) -> Policy:
        """What is evaluated in `env`. Only an agent that searches the env itself needs to know which."""
        return self.get_policy()

    def checked(self, policy: Policy) -> Policy:
        """One of this agent's policies, taking what a built-in one takes."""
        policy = policy.policy if isinstance(policy, NormalizedPolicy) else policy
        if not is_ours(type(policy).__module__):
            policy = CheckedPolicy(policy, self.observations, self.mask_width)
        return self._with_statistics(policy)

    @property
    def mask_width(self) -> int | None:
        return None if self.collector.masks is None else self.collector.masks.width

    @property
    def replay_buffers(self) -> dict[str, Ring]:
        """State that is only ever appended to, such as replay, which a run saves in chunks."""
        return {}

    @property
    def action_mask(self) -> str | None:
        """The entry of the env's info that says which actions are allowed, for an agent with that setting."""
        return getattr(self.settings, "action_mask", None)

    @property
    def can_learn(self) -> bool:
        """False for an agent that was loaded without an env."""
        return not isinstance(self.base_env, SpacesOnly)

    @property
    def base_env(self) -> object:
        return getattr(self.env.unwrapped, "envs", [self.env])[0].unwrapped

    @property
    def plays_atari(self) -> bool:
        return isinstance(self.base_env, AtariVectorEnv | AtariEnv | AtariGame)

    @property
    def steps(self) -> int:
        """Agent steps so far, over all envs."""
        return self.collector.steps

    @property
    def episode_return(self) -> float | None:
        """The mean true score of the last 100 episodes; None before the first."""
        return self.collector.scores.mean

    @property
    def exploring(self) -> NumpyArray:
        """[N]: the envs that the explorer plays now."""
        return np.zeros(self.env.num_envs, bool) if self.turns is None else self.turns.exploring

    @property
    def bonus(self) -> Bonus | None:
        return None if self.intrinsic is None else self.intrinsic.bonus

    def learn(self, steps: int, callback: Callable[[Self], bool | None] | None = None) -> Self:
        """Train for `steps` more steps, rounded up to a whole step of every env.

        `callback(agent)` is called every thousand steps or so. Training stops if it returns True.
        """
        until = self.steps + integer("steps", steps, low=0)
        self.env_state.require(*WRAPPER_NAMES if self.can_learn else ())
        first, unlisted = self.steps, self._unlisted
        idle = 0
        while self.steps < until:
            before, start = self.steps, time.perf_counter()
            with self.timers.phase("learner"):
                self.advance(until)
            idle = idle + 1 if self.steps == before else 0
            if idle >= _MOST_IDLE_CALLS:
                raise InputError(f"{type(self).__name__}.advance takes no steps. It must call step_envs.")
            if before == first:  # so that it is known before much is at stake
                unlisted.require_saveable()
            if self.steps >= _MOST_STEPS_UNPAID or self.steps >= until:
                self._check_bonus_is_used()
            self.logger.set("time/steps_per_second", (self.steps - before) / (time.perf_counter() - start))
            if self.episode_return is not None:
                self.logger.set("episode/return_last_100", self.episode_return)
            self.logger.set("memory/megabytes", psutil.Process().memory_info().rss / 1e6)
            for phase, seconds in self.timers.seconds.items():
                self.logger.set(f"time/{phase}", seconds)
            self.logger.write(self.steps, last=self.steps >= until)
            if callback is not None and callback(self):
                break
        self.logger.flush()
        self.env_state.keep()
        return self

    def predict(
        self,
        obs: Tree,
        deterministic: bool = True,
        *,
        first: bool | NumpyArray | None = None,
        score: float | NumpyArray | None = None,
        mask: NumpyArray | None = None,
    ) -> Any:
        """The action for one observation, or the actions for a batch of them.

        A recurrent agent needs `first`: whether the observation opens an episode, or that for each row.
        A tabular agent with `by_score` needs `score`, the episode's true return so far, likewise. An agent
        with `action_mask` needs `mask`. Each call decides afresh, whatever the agent's `action_repeat`.
        """
        batch, single = self.observations.as_batch(obs, "obs")
        rows = len(self.observations.split(batch)[0])
        self.env_state.require(OBSERVATIONS)
        policy = bare(self.checked(self.get_policy()))
        actions, self._prediction_state = policy.act(
            batch,
            self._prediction_state,
            first=per_row(first, rows, bool, "first needs one flag"),
            score=per_row(score, rows, float, "score needs one number"),
            rng=None if deterministic else self._prediction_random,
            **({} if mask is None else {"mask": mask}),
        )
        return actions[0] if single else actions

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything that `load` needs to one file."""
        save_state(self.checkpoint(), path)

    def checkpoint(self, *, replay: bool = True) -> dict[str, Any]:
        """The whole state. Without `replay`, its rows are left for the caller to fill in."""
        require_listed_attributes(self)
        return saving.checkpoint_of(self, self._unlisted, self._recipe, replay)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        env: gymnasium.Env[Any, Any] | AnyVectorEnv | None = None,
        **changes: Any,
    ) -> Self:
        """The agent saved at `path`, which may be a run's folder. Without an `env` it can only predict.

        `changes` are constructor arguments, such as `device` or `log_dir`. A bonus that was given
        as an object or as "module:Class", or with code among its options, must be given again.
        An agent that was saved on a wrapped env learns on only in one that is wrapped alike, unless
        `bonus` says what takes the wrapper's place.
        """
        return cls.from_checkpoint(
            read_agent(Path(path).expanduser(), replay=env is not None), env, **changes
        )

    @classmethod
    def from_checkpoint(
        cls,
        saved: Mapping[str, Any],
        env: gymnasium.Env[Any, Any] | AnyVectorEnv | None = None,
        **changes: Any,
    ) -> Self:
        return saving.rebuilt(cls, saved, env, changes)

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Load what `checkpoint` returned."""
        saving.restore_all(self, self._unlisted, saved)

    def start_from(self, saved: Mapping[str, Any]) -> None:
        """Take the policy of what `checkpoint` returned. Steps, the bonus, optimisers and replay stay new."""
        saving.start_from(self, saved)

    def take_policy(self, saved: Mapping[str, Any]) -> None:
        """By default, all that a subclass saves but its optimisers."""
        saving.restore_additions(self, self._unlisted, saved, common=Agent.stateful)

    def step_envs(self, action: NumpyArray, meanwhile: Callable[[], None] | None = None) -> Step:
        """Step the envs. The extrinsic reward comes back clipped and weighted as the settings ask."""
        step = self.collector.step(action, meanwhile)
        if step.wrapped_bonus is not None:
            if self.intrinsic is not None:
                raise InputError(_TWO_BONUSES)
            log_scaled(self.logger, step.wrapped_bonus[step.transitions.valid[0]])
            self._wrapped_returns.add(step.wrapped_bonus[None], step.transitions.first)
        reward = step.extrinsic_reward.clip(-1, 1) if self.settings.clip_reward else step.extrinsic_reward
        reward = self.settings.extrinsic_coef * reward
        if self.intrinsic is not None or step.wrapped_bonus is not None:
            log_extrinsic_reward(self.logger, reward)
        step.transitions.reward[0] = reward
        if self.turns is not None:
            self.turns.add(reward, step.transitions.valid[0], over=~np.isnan(step.game_score))
        return step._replace(extrinsic_reward=reward)

    def intrinsic_reward(self, transitions: Transitions, *, update: bool = True) -> NumpyArray:
        """The scaled bonus of steps just taken, [T, N]; zeros without a `bonus=`. Give each step once, in order."""
        if self.intrinsic is None:
            return np.zeros(transitions.valid.shape, np.float32)
        with self.timers.phase("bonus"):
            return to_numpy(self.intrinsic.observe(HostTransitions(**vars(transitions)), update=update))

    def discrete_actions(self) -> tuple[int, int]:
        """The number of actions and the first, for an agent that takes only a Discrete space."""
        space = self.env.single_action_space
        if not isinstance(space, gymnasium.spaces.Discrete):
            raise InputError(
                f"{type(self).__name__} needs a Discrete action space, not {space}. PPO takes the others."
            )
        return int(space.n), int(space.start)

    @functools.cached_property
    def _unlisted(self) -> Unlisted:
        """Made at its first use, which is after a subclass's own constructor."""
        return Unlisted(self)

    def _with_statistics(self, policy: Policy) -> Policy:
        if isinstance(policy, NormalizedPolicy) or not (statistics := self.env_state.states(OBSERVATIONS)):
            return policy
        return NormalizedPolicy(policy, statistics, has_env=self.can_learn)

    def _check_bonus_is_used(self) -> None:
        """Early on, a rollout may still be filling."""
        if self.intrinsic is not None and not self.intrinsic.steps and self.steps >= ROUND:
            problem = f"{type(self).__name__} has a bonus, but never calls intrinsic_reward."
            if self.steps >= _MOST_STEPS_UNPAID:
                raise InputError(f"{problem} Call it, or give no bonus.")
            warnings.warn(problem, stacklevel=1)

    def _check_ranks(self) -> None:
        if self.ranks.size > 1 and not self.spans_ranks:
            raise InputError(f"{type(self).__name__} runs in one process. PPO can run across ranks.")
        own = self.seed, self.settings
        if any(other != own for other in self.ranks.all_gather(own)):
            raise InputError(
                "Every rank needs the same seed and settings. Their envs get different seeds anyway."
            )

    def _common_defaults(self) -> dict[str, Any]:
        return {
            "clip_reward": self.plays_atari,
            "extrinsic_coef": getattr(find_wrapper(self.env), "extrinsic_coef", 1.0),
            "update_every": self.bonus_update_every,
        }

    def _bonus_recipe(
        self,
        bonus: BonusChoice | None,
        beta: Coefficient | None,
        normalize: bool | None,
        options: Mapping[str, Any],
        probes: Mapping[str, Tree] | None,
    ) -> BonusRecipe | None:
        is_wrapped = find_wrapper(self.env) is not None
        if bonus is None or (isinstance(bonus, str) and bonus.lower() == "none"):
            if options or probes or (is_wrapped and (beta, normalize) != (None, None)):
                raise InputError(
                    "There is no bonus= for beta, normalize, probes or bonus_options to apply to."
                )
            if beta is not None:
                warnings.warn("beta does nothing without a bonus.", stacklevel=1)
            return None
        if is_wrapped:
            raise InputError(_TWO_BONUSES)
        is_scored = self.plays_atari and self.settings.extrinsic_coef != 0
        beta = self.chosen_beta(beta, is_scored and self.observations.reads_values)
        if normalize is None:
            normalize = self.normalize_by_default
        settings = {"gamma": self.settings.normalizer_gamma(), "update_every": self.settings.update_every}
        return BonusRecipe(bonus, options, beta=beta, normalize=normalize, probes=probes, **settings)
