"""The contract that every bonus keeps."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space

from explore.core.arrays import Array, NumpyArray, Tree, all_true, resolve_device, to_numpy
from explore.core.errors import InputError
from explore.core.modes import in_default_modes
from explore.core.options import Whole, checked, checked_options
from explore.core.seeding import seeded_globals
from explore.core.state import FORMAT_VERSION, State, Stateful
from explore.core.transitions import Batch, Transitions
from explore.core.warm_up import BonusHooks, WarmUp
from explore.spaces import Codec, Layout
from explore.spaces.codec import READING

_UNDER_WAY = "_under_construction"
_ARGUMENTS = "_constructed_with"
_CALLS = ("observe", "score", "update", "pseudo_count", "metrics", "maps", "state_dict", "load_state_dict")


class Reads(NamedTuple):
    """What a bonus makes of its observations. By default it takes them as they are."""

    linear_range: float | None = None
    """If set, numbers are scaled by their bounds, or by a measured range where those cannot be trusted. They are
    linear up to this many half-ranges from the centre, and logarithmic beyond."""
    frames: bool = False
    """Whether images become frames, so that their layout and brightness matter."""
    only_images: bool = False
    """Whether every Box that could be an image is taken for one."""


AS_GIVEN = Reads()


class DeviceVisit(NamedTuple):
    bonuses: torch.Tensor
    counts: torch.Tensor | None = None
    """As `Bonus.last_counts`, but of every row."""


def _constructor(init: Callable[..., None]) -> Callable[..., None]:
    """`init` with its options checked, in torch's default modes, and with global generators following its `seed`."""
    init = checked_options(init)

    @functools.wraps(init)
    def wrapped(bonus: Any, /, *args: Any, **kwargs: Any) -> None:
        if _UNDER_WAY in vars(bonus):  # called by a subclass's
            init(bonus, *args, **kwargs)
        else:
            _construct(init, bonus, args, kwargs)

    return wrapped


@in_default_modes
def _construct(init: Callable[..., None], bonus: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    seed = checked("seed", kwargs.get("seed"), Whole | None)
    vars(bonus)[_UNDER_WAY] = True
    try:
        with nullcontext() if seed is None else seeded_globals(seed, "bonus"):
            init(bonus, *args, **kwargs)
    finally:
        del vars(bonus)[_UNDER_WAY]
    if bonus._depends_on_reading:  # otherwise they are let go, since a user's may not copy or pickle
        vars(bonus)[_ARGUMENTS] = args, kwargs


def _ending_warm_up(update: Callable[[Any], dict[str, float]]) -> Callable[[Any], dict[str, float]]:
    """A model cannot forget what it has been fitted on, so it cannot be shown its first steps again."""

    @functools.wraps(update)
    def wrapped(bonus: Any, *args: Any, **kwargs: Any) -> dict[str, float]:
        if bonus.range_warm_up is not None and bonus.update_fits_a_model:
            bonus.range_warm_up.end()
        return update(bonus, *args, **kwargs)

    return wrapped


def since_format_5(value: float, before: float) -> Any:
    """A class attribute that is still `before` in a bonus that reads as an earlier format did."""

    class ByFormat:
        def __get__(self, bonus: "Bonus | None", _: type) -> float:
            return value if bonus is None or bonus.observations.reading > 4 else before

    return ByFormat()


class Bonus(Stateful):
    """An exploration bonus. Callers use `observe`, `update` and `score`.

    To write one, define `reward`; add `visit` if it remembers, `update` if it fits a model,
    and name in `stateful` the attributes to save. Input checks, invalid rows, torch's modes
    and the choice between NumPy and torch are handled here, by wrapping the methods of each subclass.

    Args:
        observation_space, action_space: those of one env.
        seed: fixes every random choice.
        device: "auto", "cpu", "cuda" or "cuda:N".
        keys: the entries of a Dict observation to use.
        layout: how to read an image, where the guess from its shape is wrong.
        reading: an earlier format version, to read observations as that did. A loaded state brings its own.
        reads: for a subclass to pass: how `self.observations` is to scale numbers and treat images.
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

    has_fast_paths = False
    """Whether wrappers may skip the hooks, by `device_part` or `single_step_observer`. No subclass inherits it."""
    range_warm_up: WarmUp | None = None
    update_fits_a_model = True

    _depends_on_reading = False
    __saved_reading: int | None = None  # mangled, to stay clear of a subclass's own names

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Whatever callers call runs in the default modes, however a subclass overrides it."""
        super().__init_subclass__(**kwargs)
        cls.has_fast_paths = vars(cls).get("has_fast_paths", False)
        for name in _CALLS:
            method = inspect.getattr_static(cls, name, None)
            inherited = method is vars(Bonus).get(name)
            if inspect.isfunction(method) and not inherited and not hasattr(method, "in_default_modes"):
                setattr(cls, name, in_default_modes(_ending_warm_up(method) if name == "update" else method))
        if "__init__" in vars(cls):
            cls.__init__ = _constructor(cls.__init__)  # type: ignore[method-assign]

    @_constructor
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        seed: Whole = 0,
        device: str | torch.device = "auto",
        keys: Sequence[str] | None = None,
        layout: Layout = None,
        reading: int = READING,
        reads: Reads = AS_GIVEN,
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.seed = seed
        self.device = resolve_device(device)
        reading = self.__saved_reading or reading
        self.observations = Codec(observation_space, keys=keys, layout=layout, reading=reading)
        self.actions = Codec(action_space, layout="vector", role="action", reading=reading)
        self._read(reads)

    def _read(self, reads: Reads) -> None:
        if reads.only_images:
            self.observations = self.observations.as_pixels()
        if reads.linear_range is not None:
            self.observations = self.observations.measuring(reads.linear_range)
            self.actions = self.actions.measuring(reads.linear_range, bounded=False)
        self.range_warm_up = WarmUp(self.observations, self.actions, frames=reads.frames)
        self._depends_on_reading = reads != AS_GIVEN or not self.observations.has_one_reading()

    @in_default_modes
    def observe(self, steps: Transitions) -> Array:
        """The bonuses of `steps`, which are then remembered. Give every step exactly once, in order. Returns [T, N]."""
        self.last_counts = None
        return self._rewards(self.__visit, steps)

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
        """Hook: score the rows in order, and remember each. Returns [B].

        With `Reads.linear_range`, ranges are measured until the first `update` or for about a thousand steps.
        Whenever they move, the `stateful` attributes go back to how they began and those steps are visited again.
        """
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

    def from_format_2(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Hook: a state of format 1 or 2 as it is saved today, for a bonus whose saved keys have changed."""
        return state

    def device_part(self, device: torch.device) -> "Bonus | None":
        """Fast path: the bonus whose `visit_on_device` stands for this one's `observe` on `device`, if any does."""
        is_there = torch.empty(0, device=self.device).device == device
        return self if self.has_fast_paths and is_there else None

    def visit_on_device(self, batch: Batch, first: torch.Tensor, valid: torch.Tensor) -> DeviceVisit:
        """Fast path: `visit` for a row of each env, with no wait for the device. Invalid rows may get anything."""
        return DeviceVisit(torch.as_tensor(self.visit(batch)))

    def sync_device(self) -> None:
        """Fast path: the part of `update` that would wait for the device, done when the host reads it anyway."""

    def single_step_observer(self) -> Callable[[NumpyArray], tuple[int, float]] | None:
        """Fast path: a function that observes one checked successor, [1, ...]. It gives earlier visits and bonus."""
        return None

    def state_dict(self) -> State:
        versions = {"reading": self.observations.reading, "format": FORMAT_VERSION}
        state = {"identity": self.identity() | versions, **super().state_dict()}
        if self.range_warm_up is not None and self.range_warm_up.has_state:
            state["_warm_up"] = self.range_warm_up.state_dict()
        return state

    @in_default_modes
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load a saved state. One that does not fit is refused, and nothing changes."""
        attributes = dict(vars(self))
        saved = state.get("identity", {})
        try:
            if saved.get("bonus") == self.identity().get("bonus"):
                self.__read_as(saved.get("reading", 1))
            for name, value in self.identity().items():
                if saved.get(name) != value:
                    raise InputError(
                        f"That state has {name} = {saved.get(name)}, but this bonus has {value}."
                    )
            self.__load(state, saved.get("format", 2))
        except InputError:
            vars(self).update(attributes)
            raise

    def __visit(self, batch: Batch) -> Array:
        if self.range_warm_up is None or self.range_warm_up.is_over:
            return self.visit(batch)

        def visit_and_count(part: Batch) -> tuple[Array, NumpyArray | None]:
            return self.visit(part), self.last_counts

        save = functools.partial(Stateful.state_dict, self)
        load = functools.partial(Stateful.load_state_dict, self)
        hooks = BonusHooks(visit_and_count, save, load, self.episodic)
        bonuses, self.last_counts = self.range_warm_up.visit(hooks, batch)
        return bonuses

    def __read_as(self, reading: int) -> None:
        """Another reading may need other networks and tables, so the bonus is built again."""
        if reading != self.observations.reading and self._depends_on_reading:
            self.__saved_reading = reading
            args, kwargs = vars(self)[_ARGUMENTS]
            type(self).__init__(self, *args, **kwargs)

    def __load(self, state: Mapping[str, Any], version: int) -> None:
        def load(state: Mapping[str, Any]) -> None:
            super(Bonus, self).load_state_dict(state)
            if self.range_warm_up is not None and self.range_warm_up.has_state:
                self.range_warm_up.load_state_dict(state["_warm_up"])

        before = Bonus.state_dict(self)
        try:
            load(self.from_format_2(state) if version < 3 else state)
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            load(before)
            raise InputError(f"That state does not fit this {type(self).__name__}: {error}") from error

    def _rewards(self, hook: Callable[[Batch], Array], steps: Transitions) -> Array:
        batch = Batch(steps, self.observations, self.actions, self.device if self.tensors else None)
        if self.range_warm_up is not None:
            self.range_warm_up.begin()
        rewards = to_numpy(hook(batch)) if len(batch) else np.zeros(0)
        if rewards.shape != (len(batch),):
            raise InputError(f"{type(self).__name__} returned shape {rewards.shape} for {len(batch)} rows.")
        if not all_true(np.isfinite(rewards)):
            raise InputError(f"{type(self).__name__} returned NaN or infinity.")
        return batch.spread(rewards)
