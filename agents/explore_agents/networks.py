"""The bodies that agents put their heads on."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import Field
from torch import nn

from explore.models.networks import NATURE_CONVS, SMALL_CONVS, Activation, Conv, Stem, mlp
from explore_agents.settings import AgentSettings, Count, Lowercase, Positive, ScheduledWeight


class Network(NamedTuple):
    side: int
    """Frames are shrunk to at most this many pixels each way."""
    convs: Sequence[Conv]
    hidden: list[int]


NETWORKS = {
    "mlp": Network(42, (), [64, 64]),
    "small": Network(42, SMALL_CONVS, [256]),
    "nature": Network(84, NATURE_CONVS, [512]),
}


class NetworkSettings(AgentSettings):
    """The settings that every deep agent has. docs/agents.md describes them."""

    network: Annotated[Literal["mlp", "small", "nature"], Lowercase]
    hidden: list[Annotated[Count, Field(le=65_536)]] | None = None
    precision: Annotated[Literal["fp32", "bf16"], Lowercase] = "fp32"
    learning_rate: ScheduledWeight
    max_grad_norm: Positive | None


class Body(nn.Sequential):
    """The tensors of `Features` to [B, width]."""

    def __init__(
        self, shapes: Sequence[tuple[int, ...]], settings: NetworkSettings, activation: Activation
    ) -> None:
        network = NETWORKS[settings.network]
        stem = Stem(shapes, network.convs, activation)
        widths = [stem.width, *(network.hidden if settings.hidden is None else settings.hidden)]
        super().__init__(stem, mlp(widths, activation))
        self.width = widths[-1]


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)
