"""The contract that every bonus keeps."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from explore.core.arrays import Array, NumpyArray, Tree, all_true, resolve_device, to_numpy
from explore.core.errors import InputError, integer
from explore.core.modes import in_default_modes
from explore.core.seeding import seeded_globals
from explore.core.state import State, Stateful
from explore.core.transitions import Batch, Transitions
from explore.core.warm_up import WarmUp
from explore.spaces import Codec, Layout
from explore.spaces.codec import READING

_UNDER_WAY, _ARGUMENTS = "_under_construction", "_constructed_with"


def constructor(init: Callable[..., None]) -> Callable[..., None]:
    """`init`, run in torch's default modes, and with the global generators following its `seed=` if it has one."""

    @functools.wraps(init)
    def wrapped(bonus: Any, /, *args: Any, **kwargs: Any) -> None:
        if _UNDER_WAY in vars(bonus):  # called by a subclass's
            init(bonus, *args, **kwargs)
        else:
            _construct(init, bonus, args, kwargs)

    return wrapped


def construct_again(bonus: Any) -> None:
    args, kwargs = vars(bonus)[_ARGUMENTS]
    type(bonus).__init__(bonus, *args, **kwargs)


@in_default_modes
def _construct(init: Callable[..., None], bonus: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    seed, vars(bonus)[_UNDER_WAY] = kwargs.get("seed"), True
    try:
        with nullcontext() if seed is None else seeded_globals(integer("seed", seed, low=0), "bonus"):
            init(bonus, *args, **kwargs)
    finally:
        del vars(bonus)[_UNDER_WAY]
    if bonus._depends_on_reading:  # otherwise they are let go, since a user's may not copy or pickle
        vars(bonus)[_ARGUMENTS] = args, kwargs


_CALLS = ("observe", "score", "update", "pseudo_count", "metrics", "maps", "state_dict", "load_state_dict")


class Bonus(Stateful):
    """An exploration bonus. Callers use `observe`, `update` and `score`.

    To write one, define `reward`; add `visit` if it remembers, `update` if it fits a model,
    and name in `stateful` the attributes to save. Input checks, invalid rows, torch's modes
    and the choice between NumPy and torch are handled here.

    Args:
        observation_space, action_space: those of one env.
        seed: fixes every random choice.
        device: "auto", "cpu", "cuda" or "cuda:N".
        keys: the entries of a Dict observation to use.
        layout: how to read an image, where the guess from its shape is wrong.
        reading: an earlier format version, to read observations as that did. A loaded state brings its own.
    """

    default_beta: float | str = 0.1
    """The coefficient that wrappers and agents use unless given one."""
    normalize_by_default: bool = False
    """Whether wrappers and agents divide the bonus by the running deviation of its discounted sum."""
    normalized: bool = False
    """Whether the bonus already divides itself by a running scale."""
    episodic: bool = False
    """Whether the bonus depends on the episode so far. If so, `score` refuses."""
    lifelong: bool = False
    """Whether an episodic bonus also has memory that `observe` carries across envs and episodes."""
    rescorable: bool = True
    """Whether `score` is cheap enough for DQN to call on every minibatch."""
    tensors: bool = False
    """Whether hooks are given tensors on `self.device`, and not NumPy arrays."""
    counts_states: bool = False
    """Whether `pseudo_count(obs)` answers, which probes need."""
    last_counts: NumpyArray | None = None
    """Count family: the visits that each valid row of the latest `observe` had before it."""

    _linear_range: float | None = None
    """Set by bonuses that scale numbers: `MeasuredNumbers`' argument `linear`."""
    _reads_pixels = False
    _needs_an_image = False
    _uploads_frames = False
    """Whether it shrinks frames where they are, and uploads only the result. A subclass says so afresh."""
    _depends_on_reading = False
    # Mangled, to stay clear of a subclass's own names.
    __saved_reading: int | None = None
    __warm_up: WarmUp | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Whatever callers call runs in the default modes, however a subclass overrides it."""
        super().__init_subclass__(**kwargs)
        for name in _CALLS:
            method = inspect.getattr_static(cls, name, None)
            inherited = method is vars(Bonus).get(name)
            if inspect.isfunction(method) and not inherited and not hasattr(method, "in_default_modes"):
                setattr(cls, name, in_default_modes(method))
        if "__init__" in vars(cls):
            cls.__init__ = constructor(cls.__init__)  # type: ignore[method-assign]

    @constructor
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        seed: int = 0,
        device: str | torch.device = "auto",
        keys: Sequence[str] | None = None,
        layout: Layout = None,
        reading: int = READING,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.seed = integer("seed", seed, low=0)
        self.device = resolve_device(device)
        reading = self.__saved_reading or reading
        self.observations = Codec(observation_space, keys=keys, layout=layout, reading=reading)
        self.actions = Codec(action_space, layout="vector", role="action", reading=reading)
        if self._needs_an_image:
            self.observations = self.observations.as_pixels()
        if self._linear_range is not None:
            self.observations = self.observations.measuring(self._linear_range)
            self.actions = self.actions.measuring(self._linear_range, bounded=False)
        self.__warm_up = WarmUp(self.observations, self.actions, pixels=self._reads_pixels and reading > 1)
        self._convolves = self.tensors and bool(self.observations.images)
        self._depends_on_reading = (
            self._linear_range is not None or self._reads_pixels or not self.observations.has_one_reading()
        )

    @in_default_modes
    def observe(self, steps: Transitions) -> Array:
        """The bonuses of `steps`, which are then remembered. Give every step exactly once, in order. Returns [T, N]."""
        self.last_counts = None
        return self._rewards(
            self.visit if self.__warm_up is None else functools.partial(self.__warm_up.visit, self), steps
        )

    @in_default_modes
    def score(self, steps: Transitions) -> Array:
        """What `observe` would give each row alone. Changes nothing. Returns [T, N]."""
        if self.episodic:
            raise InputError(
                f"{type(self).__name__} is episodic: a step has no score apart from its episode."
            )
        return self._rewards(self.reward, steps)

    def update(self) -> dict[str, float]:
        """Fit on what was observed since the last update. Returns losses by name."""
        return {}

    def reward(self, batch: Batch) -> Array:
        """Hook: [B], what each row would get alone. Must change nothing."""
        raise NotImplementedError(f"{type(self).__name__} must define reward(batch).")

    def visit(self, batch: Batch) -> Array:
        """Hook: score the rows in order, and remember each. Returns [B]."""
        return self.reward(batch)

    def metrics(self) -> dict[str, float]:
        """Hook: values for TensorBoard, by tag."""
        return {}

    def maps(self, obs: Tree) -> dict[str, NumpyArray]:
        """Hook: pictures for TensorBoard of how the bonus sees a batch of observations, each [B, h, w] by tag."""
        return {}

    def identity(self) -> dict[str, Any]:
        """Hook: the settings that a saved state must share with this bonus to be loaded into it."""
        return {"bonus": type(self).__name__, "observations": self.observations.describe()}

    def state_dict(self) -> State:
        state = {"identity": self.identity() | {"reading": self.observations.reading}, **super().state_dict()}
        if self.__warm_up is not None and self.__warm_up.ranges.leaves:
            state["_warm_up"] = self.__warm_up.state_dict()
        return state

    @in_default_modes
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over a saved state. One that does not fit is refused, and nothing changes."""
        attributes, saved = dict(vars(self)), state.get("identity", {})
        try:
            if saved.get("bonus") == self.identity().get("bonus"):
                self.__read_as(saved.get("reading", 1))
            for name, value in self.identity().items():
                if saved.get(name) != value:
                    raise InputError(
                        f"That state has {name} = {saved.get(name)}, but this bonus has {value}."
                    )
            self.__load(state)
        except InputError:
            vars(self).update(attributes)
            raise

    @property
    def _is_warmed_up(self) -> bool:
        return self.__warm_up is None or self.__warm_up.is_over

    @property
    def _has_its_ranges(self) -> bool:
        """As `_is_warmed_up`, but an entry that has not moved yet may still lack its unit."""
        return self.__warm_up is None or self.__warm_up.has_ranges

    def _watch(self, batch: Batch) -> None:
        if self.__warm_up is not None:
            self.__warm_up.watch(batch)

    def _take_units(self) -> None:
        if self.__warm_up is not None:
            self.__warm_up.take_units()

    def _end_warm_up(self) -> None:
        if self.__warm_up is not None:
            self.__warm_up.end()

    def __read_as(self, reading: int) -> None:
        """Another reading may need other networks and tables, so the bonus is built again."""
        if reading != self.observations.reading and self._depends_on_reading:
            self.__saved_reading = reading
            construct_again(self)

    def __load(self, state: Mapping[str, Any]) -> None:
        def take_over(state: Mapping[str, Any]) -> None:
            super(Bonus, self).load_state_dict(state)
            if self.__warm_up is not None and self.__warm_up.ranges.leaves:
                self.__warm_up.load_state_dict(state["_warm_up"])

        before = Bonus.state_dict(self)
        try:
            take_over(state)
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            take_over(before)
            raise InputError(f"That state does not fit this {type(self).__name__}: {error}") from error

    def _rewards(self, hook: Callable[[Batch], Array], steps: Transitions) -> Array:
        batch = Batch(steps, self.observations, self.actions, self.device if self.tensors else None)
        batch.moves_images = not vars(type(self)).get("_uploads_frames")
        if self.__warm_up is not None:
            self.__warm_up.begin()
        rewards = to_numpy(hook(batch)) if len(batch) else np.zeros(0)
        if rewards.shape != (len(batch),):
            raise InputError(f"{type(self).__name__} returned shape {rewards.shape} for {len(batch)} rows.")
        if not all_true(np.isfinite(rewards)):
            raise InputError(f"{type(self).__name__} returned NaN or infinity.")
        return batch.spread(rewards)
