"""The bonuses that can observe a step on a device without making the host wait."""

import torch

from explore.bonuses.auto import Auto
from explore.bonuses.count import Count
from explore.bonuses.disagreement import Disagreement
from explore.bonuses.e3b import E3B
from explore.bonuses.icm import ICM
from explore.bonuses.rnd import RND
from explore.bonuses.simhash import SimHash
from explore.bonuses.tiles import Tiles
from explore.core.bonus import Bonus
from explore.core.modes import in_default_modes
from explore.core.transitions import Batch
from explore.device.decoder import DeviceStep


def chosen(bonus: Bonus) -> Bonus:
    """`auto` only passes steps on to the bonus that it chose."""
    return bonus.parts[0] if type(bonus) is Auto else bonus


def stays_on(device: torch.device, bonus: Bonus) -> bool:
    """A subclass may do anything in its hooks, so none qualifies."""
    kind, here = type(bonus), torch.empty(0, device=bonus.device).device == device
    if isinstance(bonus, Count | SimHash):
        plain = bonus.counts_states and bonus.counter.identity()["sketch_megabytes"] is None
        return plain and (here if kind is SimHash else kind is Count and bonus.has_tensor_keys)  # type: ignore[union-attr]
    if kind is Tiles:
        return bonus.observations.reading > 1
    return kind in (RND, ICM, Disagreement, E3B) and here


@in_default_modes
def visit(bonus: Bonus, batch: Batch, step: DeviceStep) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Each row's bonus and, from a count, its earlier visits. Rows that are not valid get anything."""
    if isinstance(bonus, Count | SimHash):
        counts = bonus.counter.visits_on_device(bonus.tensor_keys(batch.next_obs), step.valid)
        return 1 / (counts.float() + bonus.counter.offset).sqrt(), counts
    if isinstance(bonus, Tiles):
        return bonus.visit_on_device(batch, step.first, step.valid)
    if isinstance(bonus, E3B):
        return bonus.visit_on_device(batch, step.first, step.valid), None
    return torch.as_tensor(bonus.visit(batch)), None


def update(bonus: Bonus) -> dict[str, torch.Tensor]:
    """`bonus.update()`, with the losses left on the device."""
    if not isinstance(bonus, RND | ICM | Disagreement | E3B):
        return {}
    with bonus.trainer.losses_as_tensors():
        return dict(bonus.update())  # type: ignore[arg-type]
