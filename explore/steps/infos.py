"""The info of N envs, whether it is a dict of arrays with `_key` masks or a list of dicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from explore.core.arrays import Array, NumpyArray, to_numpy

_DICT = (dict, Mapping)  # dict first, since asking an abstract class is slow
FINAL_OBS = ("final_obs", "final_observation", "terminal_observation")
"""An episode's last observation, as Gymnasium 1, Gymnasium 0.29 and Stable-Baselines3 name it."""


def entry(info: Any, key: str) -> Any:
    """The key's values for all envs, as they were given; None if no env has the key."""
    if isinstance(info, _DICT):
        return info.get(key)
    if not _is_one_per_env(info):
        return None
    values = [each.get(key) if isinstance(each, _DICT) else None for each in info]
    return values if any(value is not None for value in values) else None


def numbers(info: Any, *path: str, num_envs: int, shape: tuple[int, ...] = ()) -> NumpyArray | None:
    """The values under `path` as float [N, *shape], NaN for an env without one. None if no env has one.

    An env may mean anything by a key, so whatever is not numbers of that shape counts as missing.
    """
    masks = []
    for key in path:
        if (values := entry(info, key)) is None:
            return None
        masks.append(entry(info, f"_{key}") if isinstance(info, _DICT) else None)
        info = values
    if _is_one_per_env(info) and len(info) == num_envs:
        result = np.array([_floats(value, shape) for value in info])
    else:
        result = _floats(info, (num_envs, *shape))
    for mask in masks:
        if mask is not None:
            result[_floats(mask, (num_envs,)) == 0] = np.nan
    return result


def reached(info: Any, key: str, num_envs: int, shape: tuple[int, ...] = ()) -> NumpyArray | None:
    """`numbers` of the step just taken. Same-step autoreset moves an episode's last ones to `final_info`."""
    values = numbers(info, key, num_envs=num_envs, shape=shape)
    if (final := entry(info, "final_info")) is None:
        return values
    if values is not None and _is_one_per_env(final):
        values[[each is not None for each in final]] = np.nan
    elif values is not None and (mask := entry(info, "_final_info")) is not None:
        values[_floats(mask, (num_envs,)) == 1] = np.nan
    last = numbers(info, "final_info", key, num_envs=num_envs, shape=shape)
    if values is None or last is None:
        return last if values is None else values
    return np.where(np.isnan(last), values, last)


def final_observations(info: Any) -> Any:
    """The last observations of the episodes that ended, as a batch or one per env; None if there are none."""
    return next((values for key in FINAL_OBS if (values := entry(info, key)) is not None), None)


def with_entries(info: Any, entries: Mapping[str, Array]) -> Any:
    """A copy of `info`, in its own form, with these [N] arrays added."""
    if isinstance(info, list | tuple) and info:
        rows = zip(info, *(values.tolist() for values in entries.values()), strict=True)
        return type(info)({**(own or {}), **dict(zip(entries, row, strict=True))} for own, *row in rows)
    masks = {f"_{key}": np.ones(len(values), bool) for key, values in entries.items()}
    return {**(info or {}), **entries, **masks}


def as_dict(info: Any, num_envs: int) -> Mapping[str, Any]:
    """`info` as Gymnasium's vector envs batch it."""
    if isinstance(info, _DICT):
        return info
    batched: dict[str, Any] = {}
    for key in {key: None for each in info or () for key in each or ()}:
        values = entry(info, key) or [None] * num_envs
        present = np.array([value is not None for value in values])
        batched[key] = _stacked(values, present)
        batched[f"_{key}"] = present
    return batched


def _stacked(values: list[Any], present: NumpyArray) -> Any:
    """An ordinary array if the values are numbers of one shape, and otherwise one of objects."""
    given = [value for value in values if value is not None]
    numeric = all(isinstance(value, int | float | np.number | np.bool_ | np.ndarray) for value in given)
    if numeric and len({np.shape(value) for value in given}) == 1:
        rows = np.array(given)
        stacked = np.zeros((len(values), *rows.shape[1:]), rows.dtype)
        stacked[present] = rows
        return stacked
    return np.fromiter(values, object, len(values))


def _is_one_per_env(values: Any) -> bool:
    return isinstance(values, list | tuple) or (
        isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    )


def _floats(values: Any, shape: tuple[int, ...]) -> NumpyArray:
    try:
        array = to_numpy(values)
        if array.dtype.kind in "biuf":
            return array.astype(float).reshape(shape)
    except (TypeError, ValueError):  # ragged, or of another size
        pass
    return np.full(shape, np.nan)
