"""`check_density_model`: whether a density model can give sound pseudo-counts."""

import copy
from dataclasses import dataclass

import numpy as np

from explore.bonuses.base.counting import CountingBonus
from explore.core.arrays import Tree, to_numpy
from explore.core.errors import InputError
from explore.models.counters import DensityCounter
from explore.models.density import DensityModel


@dataclass(frozen=True)
class DensityReport:
    """How a model behaved on the observations that it was shown.

    Attributes:
        fell: the share of steps with ρ′ < ρ. Each of those gets no bonus.
        seen_log_prob, unseen_log_prob: the mean log ρ afterwards.
        seen_above_unseen: the share of (seen, unseen) pairs in which the seen state is the more
            probable. 1 is ideal, and 0.5 means that the model cannot tell them apart.
    """

    fell: float
    seen_log_prob: float
    unseen_log_prob: float
    seen_above_unseen: float


def check_density_model(model: DensityModel | CountingBonus, seen: Tree, unseen: Tree) -> DensityReport:
    """Train a copy of `model` on the batch `seen`, in order, then compare that batch with `unseen`.

    Args:
        model: a `DensityModel`, or a bonus that has one, such as `CTS` or `PixelCNN`.
    """
    if isinstance(model, CountingBonus) and isinstance(model.counter, DensityCounter):
        seen, unseen = (
            model.observations.checked_batch(obs, name) for obs, name in ((seen, "seen"), (unseen, "unseen"))
        )
        model = model.counter.models[0]
    if not isinstance(model, DensityModel):
        raise InputError(f"check_density_model takes a DensityModel or a pseudo-count bonus, not {model!r}.")
    model = copy.deepcopy(model)
    before, after = map(to_numpy, model.learn(seen))
    familiar, novel = (to_numpy(model.query(obs)[0]) for obs in (seen, unseen))
    ranks = [
        np.searchsorted(np.sort(novel), familiar, side) for side in ("left", "right")
    ]  # a tie counts half
    return DensityReport(
        fell=float(np.mean(after < before)),
        seen_log_prob=float(familiar.mean()),
        unseen_log_prob=float(novel.mean()),
        seen_above_unseen=float(np.mean(ranks) / len(novel)),
    )
