"""Where in an env's wrappers the task's own rewards can be read."""

import re
import warnings
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv

from explore.core.arrays import NumpyArray, to_numpy
from explore.steps.envs import layers, sub_envs
from explore.steps.infos import numbers
from explore_agents.core.environments import AnyVectorEnv

_RECORDERS, _BONUSES = {"RecordEpisodeStatistics", "Monitor"}, {"BonusWrapperBase", "BonusWrapper"}
_ALE_CLIPS = "ale-py clips its rewards by default. Use explore_envs.make_atari, or reward_clipping=False"
_MAY_CLIP = f"no reward has been above 1, and {_ALE_CLIPS} in gymnasium.make_vec"
_PUT_A_RECORDER = "in another process. Put Gymnasium's RecordEpisodeStatistics inside it"


class TrueRewards:
    """Rewards are read beneath every wrapper that clips, scales or shapes them."""

    def __init__(self, env: AnyVectorEnv) -> None:
        self._num_envs = env.num_envs
        wrappers = _wrappers_inside_out(env, *sub_envs(env)[:1])
        depth = next((i for i, each in enumerate(wrappers) if each.names & (_RECORDERS | _BONUSES)), None)
        source = None if depth is None else wrappers[depth]
        changer = _innermost_changer(wrappers)
        is_recorded = changer is None or (
            source is not None and wrappers.index(source) < wrappers.index(changer)
        )
        # envpool clips what it returns, and so what is recorded, but keeps the true reward in its info.
        config = getattr(env.unwrapped, "config", None)
        self._in_info = isinstance(config, dict) and bool(config.get("reward_clip"))
        self.record_key: str | None = "episode" if source is None else source.key
        """Where the info has the innermost recorder's sums, if those are true. One over a bonus counts that too."""
        if self._in_info or not is_recorded or (source is not None and source.names & _BONUSES):
            self.record_key = None
        self.has_recorder = source is not None and self.record_key is not None
        self.unknown = _clipped_by_the_game(next((each.unwrapped for each in sub_envs(env)), env.unwrapped))
        """Why the true rewards cannot be had, if so."""
        self._explains_changes = self.has_recorder or any(each.changes_rewards for each in wrappers)
        self._taps = [] if changer is None else _taps(env, changer)
        self.are_changed = changer is not None
        if changer is not None and not is_recorded and not self._taps:
            self.unknown = f"{changer.name} changes the rewards {_PUT_A_RECORDER}"
        elif changer is not None and not is_recorded and not changer.is_for_learning:
            warnings.warn(
                f"The score is that of the rewards beneath {changer.name}. If that wrapper defines the task, "
                "make it a plain gymnasium.Wrapper with no 'Reward' in its name.",
                stacklevel=1,
            )

    def of_the_env(self, reward: NumpyArray, info: Any) -> NumpyArray:
        """`reward`, unclipped where the simulator itself tells that."""
        own = numbers(info, "reward", num_envs=self._num_envs) if self._in_info else None
        return reward if own is None else own

    def take(self, reward: NumpyArray) -> NumpyArray:
        """The true rewards since the last call, of which the wrappers made `reward`."""
        if self._taps and not self._in_info:
            reward = np.concatenate([tap.take() for tap in self._taps])
        if self.unknown is _MAY_CLIP and np.abs(reward).max() > 1:
            self.unknown = None
        return reward

    def note_changes_outside_the_bonus(self) -> None:
        if not self._explains_changes:
            self.unknown = (
                "a wrapper outside the bonus skips frames or changes rewards in another process. Wrap the vector "
                "env with the bonus, and not each sub-env"
            )


class _Wrapper(NamedTuple):
    name: str
    names: set[str]
    """Those of its class and of the base classes."""
    layer: Any = None
    """None for one in another process."""

    @property
    def key(self) -> str:
        return str(vars(self.layer).get("_stats_key", "episode")) if self.layer is not None else "episode"

    @property
    def changes_rewards(self) -> bool:
        return any("Reward" in name for name in self.names)

    @property
    def is_for_learning(self) -> bool:
        """Any other may be part of the task, as one that makes rewards sparse is."""
        return bool(re.search("Clip|Normali|Scale", self.name))


def _wrappers_inside_out(env: AnyVectorEnv, *single: Any) -> list[_Wrapper]:
    """A sub-env's wrappers, and then the vector env's."""
    *outer, base = layers(env)
    own = [layer for each in single for layer in list(layers(each))[:-1]]
    wrappers = [
        _Wrapper(type(layer).__name__, {cls.__name__ for cls in type(layer).__mro__}, layer)
        for layer in (*outer, *own)
    ]
    if isinstance(base, AsyncVectorEnv):
        # of an env in another process, only "<Outer<Inner<Task<id>>>>" is seen
        text = base.call("__str__")[0]
        names = re.findall(r"<(\w+)", text)[: -1 if " instance>" in text else -2]
        bases = {
            cls.__name__: {base.__name__ for base in cls.__mro__} for cls in _descendants(gymnasium.Wrapper)
        }
        wrappers += [_Wrapper(name, bases.get(name, {name})) for name in names]
    return wrappers[::-1]


def _descendants(cls: type) -> list[type]:
    """An `AsyncVectorEnv` makes one env here to read its spaces, so its wrappers' classes are among these."""
    children: list[type] = cls.__subclasses__()
    return [each for child in children for each in (child, *_descendants(child))]


def _innermost_changer(wrappers: list[_Wrapper]) -> _Wrapper | None:
    """Beneath any bonus, which tells its own part. What `gymnasium.make` wraps is the task, as it was registered."""
    for depth, wrapper in enumerate(wrappers):
        if wrapper.names & _BONUSES:
            break
        is_registered = any(outer.name == "OrderEnforcing" for outer in wrappers[depth:])
        if wrapper.changes_rewards and (wrapper.is_for_learning or not is_registered):
            return wrapper
    return None


def _clipped_by_the_game(game: object) -> str | None:
    clips = getattr(game, "reward_clipping", None)  # explore_envs's games say, and ale-py's do not
    if clips is None and isinstance(game, AtariVectorEnv):
        if game.spec is None:
            return _MAY_CLIP
        if game.spec.kwargs.get("episodic_life"):
            return "episodic_life ends the game at its first lost life. Leave it off"
        clips = game.spec.kwargs.get("reward_clipping", True)
    return _ALE_CLIPS if clips is True else None


def _taps(env: AnyVectorEnv, changer: _Wrapper) -> list["_Tap"]:
    """One beneath a vector wrapper, or one in each sub-env. None at all if any cannot be reached."""
    if any(changer.layer is layer for layer in layers(env)):
        return [_Tap.beneath(changer.layer, env.num_envs)]
    found = [_innermost_changer(_wrappers_inside_out(each)) for each in sub_envs(env)]
    return [_Tap.beneath(each.layer, 1) for each in found if each] if all(found) else []


class _Tap:
    """Stands for the env beneath a wrapper, and adds up the rewards that it gives."""

    def __init__(self, env: Any, num_envs: int) -> None:
        self.env, self._sums = env, np.zeros(num_envs)

    @classmethod
    def beneath(cls, wrapper: Any, num_envs: int) -> "_Tap":
        tap: _Tap = wrapper.env if isinstance(wrapper.env, cls) else cls(wrapper.env, num_envs)
        wrapper.env = tap
        return tap

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._sums += to_numpy(result[1]).reshape(-1)
        return result

    def take(self) -> NumpyArray:
        sums, self._sums = self._sums, np.zeros_like(self._sums)
        return sums

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("env", "_sums"):
            vars(self)[name] = value
        else:
            setattr(self.env, name, value)

    def __repr__(self) -> str:
        return str(self.env)
