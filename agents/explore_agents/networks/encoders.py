"""Encoders: from the tensors of `Features` to the [B, width] that an agent's heads take."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import BeforeValidator
from torch import nn

from explore.core.errors import InputError
from explore.core.imports import import_object
from explore.core.options import Positive, Width
from explore.networks.layers import GRID_CONVS, NATURE_CONVS, SMALL_CONVS, Activation, Conv, Stem, mlp
from explore_agents.core.settings import AgentSettings, Lowercase, ScheduledWeight

Shapes = Sequence[tuple[int, ...]]
NetworkFunction = Callable[[Shapes], nn.Module]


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
_CUSTOM = Network(84, (), [])


def network_choice(value: Any) -> Any:
    """A built-in network's name, "module:function", or a function."""
    if isinstance(value, nn.Module):
        raise InputError(
            "network takes a function that builds a module from the input shapes, not a built module."
        )
    if callable(value) or (isinstance(value, str) and ":" in value):
        return value
    if (name := str(value).strip().lower()) not in NETWORKS:
        raise InputError(
            f"Unknown network {value!r}. Choices: {', '.join(NETWORKS)}, a function, or 'module:function'."
        )
    return name


class NetworkSettings(AgentSettings):
    """The settings that every deep agent has. docs/agents.md describes them."""

    network: Annotated[str | NetworkFunction, BeforeValidator(network_choice)]
    hidden: list[Width] | None = None
    precision: Annotated[Literal["fp32", "bf16"], Lowercase] = "fp32"
    learning_rate: ScheduledWeight
    max_grad_norm: Positive | None
    action_mask: str | None = None
    normalize_observations: bool

    @property
    def has_custom_network(self) -> bool:
        return not (isinstance(self.network, str) and self.network in NETWORKS)

    @property
    def architecture(self) -> Network:
        network = _CUSTOM if self.has_custom_network else NETWORKS[str(self.network)]
        return network if self.hidden is None else network._replace(hidden=self.hidden)

    @property
    def keeps_grids(self) -> bool:
        """Whether small grids reach the network as [B, C, H, W]. The first reading flattens them."""
        return self.network != "mlp" and self.reading > 1


class Encoder(nn.Sequential):
    """A stem, and then the hidden layers."""

    def __init__(
        self, shapes: Shapes, settings: NetworkSettings, activation: Activation, layer_norm: bool = False
    ) -> None:
        stem = make_stem(shapes, settings, activation)
        widths = [stem.width, *settings.architecture.hidden]
        layers = mlp(widths, activation)
        for depth in reversed(range(1, len(widths)) if layer_norm else ()):
            layers.insert(2 * depth - 1, nn.LayerNorm(widths[depth]))
        super().__init__(stem, layers)
        self.width = widths[-1]


class CustomStem(nn.Module):
    """The module that a user's function builds, tried on a blank batch to find its width."""

    def __init__(self, shapes: Shapes, function: NetworkFunction) -> None:
        super().__init__()
        name = getattr(function, "__name__", repr(function))
        self.module = function(list(shapes)) if callable(function) else function
        if not isinstance(self.module, nn.Module):
            raise InputError(
                f"network must be a function that returns a torch.nn.Module, but {name} gives {self.module!r}."
            )
        inputs = [torch.zeros(3, *shape) for shape in shapes]
        given = f"a list of tensors of shapes {[tuple(part.shape) for part in inputs]}"
        try:
            with torch.no_grad():
                output = self.module.cpu().eval()(inputs)
        except (RuntimeError, TypeError, LookupError, AttributeError, ValueError) as error:
            raise InputError(
                f"The module of the network {name} is called with {given}, and failed: {error}"
            ) from error
        shape = tuple(output.shape) if isinstance(output, torch.Tensor) else None
        if shape is None or len(shape) != 2 or shape[0] != 3 or not shape[1]:
            found = f"a {type(output).__name__}" if shape is None else f"shape {shape}"
            raise InputError(
                f"The module of the network {name} must return one tensor [B, width], but for {given} it returned "
                f"{found}. End it with nn.Flatten(), or choose a built-in network: {', '.join(NETWORKS)}."
            )
        self.width = output.shape[1]

    def forward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        # Frames come channels-last, on which a user's `view` would fail.
        output: torch.Tensor = self.module([part.contiguous() for part in inputs])
        return output


def make_stem(shapes: Shapes, settings: NetworkSettings, activation: Activation) -> Stem | CustomStem:
    if not settings.has_custom_network:
        grid_convs = GRID_CONVS if settings.keeps_grids else ()
        return Stem(shapes, settings.architecture.convs, activation, grid_convs)
    network = settings.network
    return CustomStem(shapes, import_object(network) if isinstance(network, str) else network)


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)
