"""`attach`: a bonus for a built model, which is saved with it."""

import functools
import pydoc
import warnings
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from explore.bonuses.registry import BonusChoice
from explore.core.errors import InputError, flag
from explore.core.schedule import LinearSchedule, takes_progress
from explore.core.state import State, pack_state, unpack_state
from explore.sb3.layer import BonusVecEnv, insert, layer_beneath_bonus
from explore.wrappers.base import find_wrapper, refuse_second_bonus

_SAVED_AS, _IMPORTED_BY = "explore_bonus_state", "explore_imported"


def attach(
    model: BaseAlgorithm, bonus: BonusChoice, *, rescore_bonus: bool | None = None, **settings: Any
) -> BonusVecEnv:
    """Give a built SB3 model a bonus. Returns the layer that adds it, with the bonus as `.bonus`.

    SB3's own log keeps showing true scores, and gains the bonus curves. `model.save` then holds the
    bonus's state and settings as well. After `load` or `set_env`, the next `learn` attaches it again.

    Args:
        rescore_bonus: whether each replayed step gets the bonus that it would get now. By default it
            keeps the one that it was stored with.
        settings: as for `explore.wrap`. `seed` defaults to the model's, and `beta` may be an SB3 schedule.
    """
    if not isinstance(model, BaseAlgorithm) or model.env is None:
        raise InputError("attach takes an SB3 model that has an env. Give one to load(), or call set_env().")
    if isinstance(other := find_wrapper(model.env), BonusVecEnv) and other.model not in (None, model):
        raise InputError("This env still has another model's bonus. Give this model an env of its own.")
    refuse_second_bonus(model.env)
    saved = _saved_state(model)
    recipe = saved.get("recipe", {})
    if isinstance(bonus, str) and bonus.strip().lower() == (recipe.get("bonus") or "").strip().lower():
        for name in set(recipe["unsaved"]) - set(settings):
            raise InputError(f"The saved bonus's {name} held code of yours. Pass it again as {name}=.")
        settings = recipe["options"] | settings
    given = dict(settings)
    if callable(settings.get("beta")):
        settings["beta"] = _by_steps(settings["beta"], model)
    device = model.device if model.device.type in ("cpu", "cuda") else "cpu"
    defaults = {"seed": model.seed or 0, "device": device}
    layer = BonusVecEnv(layer_beneath_bonus(model.env), bonus, defaults=defaults, **settings)
    if flag("rescore_bonus", recipe.get("rescore_bonus", False) if rescore_bonus is None else rescore_bonus):
        layer.make_rescorer(model)
    if saved:
        layer.load_state_dict(saved)
        if "settings" not in saved and settings.get("beta") is None:
            warnings.warn(
                f"This model was saved without its beta, so the default, {layer.intrinsic.beta}, is used. "
                "Pass beta= if it had another.",
                stacklevel=2,
            )
    model.env = insert(layer, model.env)
    layer.serve(model)
    model._last_obs = None  # makes the next learn() reset, so that the bonus sees how episodes open
    setattr(model, _SAVED_AS, _StateOnPickling(layer, given))
    setattr(model, _IMPORTED_BY, IMPORT_ON_LOADING)
    return layer


def detach(model: BaseAlgorithm) -> None:
    """Have a model go on without the bonus that it had, after `load` or `set_env`."""
    if find_wrapper(model.env) is not None:
        raise InputError("The model's env has a bonus. Call set_env with a plain env first.")
    for name in (_SAVED_AS, _IMPORTED_BY):
        vars(model).pop(name, None)


def _attach_again(model: BaseAlgorithm) -> None:
    """The bonus that a model had before `load` or `set_env`."""
    saved = getattr(model, _SAVED_AS, None)
    if saved is None or model.env is None or find_wrapper(model.env) is not None:
        return
    if isinstance(saved, _StateOnPickling):
        attach(model, saved.layer.recipe.bonus, **saved.settings | {"frozen": saved.layer.frozen})
    elif (name := _saved_state(model).get("recipe", {}).get("bonus")) is not None:
        attach(model, name)
    else:
        raise InputError(
            "This model was saved with a bonus that its file cannot build. Give that to explore.sb3.attach "
            "again, or go on without it by explore.sb3.detach(model)."
        )


def _with_its_bonus(setup_learn: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(setup_learn)
    def wrapped(model: BaseAlgorithm, *args: Any, **kwargs: Any) -> Any:
        _attach_again(model)
        return setup_learn(model, *args, **kwargs)

    return wrapped


# SB3 has no hook for a loaded model. Every algorithm's `learn` starts here, and others pass through untouched.
BaseAlgorithm._setup_learn = _with_its_bonus(BaseAlgorithm._setup_learn)  # type: ignore[method-assign]


class _ImportOnLoading:
    """Unpickling this imports this module, and gives None where explore is not installed."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return pydoc.locate, (f"{__name__}.IMPORT_ON_LOADING",)


IMPORT_ON_LOADING = _ImportOnLoading()


class _StateOnPickling:
    """`model.save` pickles every attribute. This one turns into plain bytes, which load without explore."""

    __slots__ = ("layer", "settings")

    def __init__(self, layer: BonusVecEnv, settings: dict[str, Any]) -> None:
        self.layer, self.settings = layer, settings

    def __bytes__(self) -> bytes:
        recipe = self.layer.recipe.record()
        recipe["rescore_bonus"] = self.layer.rescorer is not None
        recipe["options"].pop("device", None)  # the model's own decides, wherever it is loaded
        recipe["unsaved"] = [name for name in recipe["unsaved"] if name != "device"]
        return pack_state(self.layer.state_dict() | {"recipe": recipe})

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)


def _saved_state(model: BaseAlgorithm) -> State:
    saved = getattr(model, _SAVED_AS, None)
    return {} if saved is None else unpack_state(bytes(saved))


def _by_steps(beta: Callable[[Any], float], model: BaseAlgorithm) -> Callable[[int], float]:
    """SB3's schedules take the progress remaining, from 1 down to 0, where ours take the steps so far."""
    if takes_progress(beta):
        return lambda _: beta(max(1 - model.num_timesteps / max(model._total_timesteps, 1), 0))
    if not isinstance(beta, LinearSchedule) and beta(1) > beta(0):
        warnings.warn(
            "beta is called with the steps so far, and this one rises with them. If it is a schedule in SB3's "
            "style, name its argument progress_remaining.",
            stacklevel=3,
        )
    return beta
