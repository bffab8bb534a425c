"""What the agents with networks share."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

import torch
from ale_py.vector_env import AtariVectorEnv

from explore.core.arrays import Tree
from explore.core.errors import InputError, number
from explore.core.schedule import LinearSchedule, checked_coefficient
from explore.core.seeding import seeded_torch
from explore.core.state import Saved, restore
from explore.networks.layers import computing_in, is_frame, resolve_precision
from explore.networks.training import Adam
from explore.spaces import Codec, Features
from explore_agents.core.agent import SEEN_AS, Agent
from explore_agents.core.policy import BuiltInPolicy
from explore_agents.networks.encoders import NETWORKS, NetworkSettings, network_choice
from explore_agents.networks.inputs import NormalizedFeatures

_SMALL = 30_000  # weights
_SHAPE_THE_WEIGHTS = {"network", "hidden", "normalize_observations", "recurrent", "duelling", "layer_norm"}


class DeepPolicy(BuiltInPolicy):
    """A network's policy. These two methods use nothing but torch, so that they can be exported."""

    model: torch.nn.Module
    memory_width = 0
    first_action = 0

    @abstractmethod
    def outputs(
        self, obs: Tree, memory: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Logits, values or means, [B, width], and a recurrent network's next memory."""

    def best_actions(self, outputs: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        """As the env takes them."""
        return (outputs if mask is None else outputs.where(mask, -torch.inf)).argmax(
            dim=1
        ) + self.first_action


class DeepAgent(Agent):
    stateful: ClassVar[Saved] = ("optimiser", "features")
    optimiser: Adam
    settings: NetworkSettings

    @classmethod
    def suits_a_gpu(cls, observations: Codec, options: Mapping[str, Any]) -> bool:
        own_network = options.get("network", "mlp") != "mlp" or options.get("hidden") is not None
        return _has_frames(observations) or own_network

    @classmethod
    def policy_settings(cls) -> set[str]:
        return {*SEEN_AS, *_SHAPE_THE_WEIGHTS, "action_mask", "action_repeat"}

    def start_from(self, saved: Mapping[str, Any]) -> None:
        for name in sorted(_SHAPE_THE_WEIGHTS & saved["recipe"].keys() | {"reading"}):
            if (then := saved["recipe"][name]) != (now := getattr(self.settings, name, then)):
                raise InputError(f"The policy of init has {name}={then!r}, and does not fit {now!r}.")
        super().start_from(saved)

    def take_policy(self, saved: Mapping[str, Any]) -> None:
        for name in ("model", "target", "features"):
            restore(getattr(self, name), saved["state"][name])

    def defaults(self, options: Mapping[str, Any]) -> dict[str, Any]:
        pixels = _has_frames(self.observations)
        usual = "mlp" if not pixels else "nature" if self.device.type == "cuda" else "small"
        network = network_choice(options.get("network", usual))
        if not (isinstance(network, str) and network in NETWORKS):  # a user's is taken to be a large one
            network = "nature" if pixels else "mlp"
        defaults = {"network": usual, "normalize_observations": self.observations.reads_values}
        return defaults | self.defaults_for(pixels, network)

    @abstractmethod
    def defaults_for(self, pixels: bool, network: str) -> dict[str, Any]:
        """The settings that depend on whether the agent sees frames, and through which network."""

    def build(self) -> None:
        """Subclasses go on to make their networks, and set `optimiser`."""
        self.features = self.new_features()
        self.dtype = resolve_precision(self.settings.precision, self.device)
        rate = checked_coefficient("learning_rate", self.settings.learning_rate)
        if isinstance(rate, LinearSchedule):
            number("learning_rate", min(rate.start, rate.end), 0)
        self._learning_rate = rate if callable(rate) else lambda _: rate
        self._trained: list[torch.nn.Module] = []
        self._optimisers: list[Adam] = []
        self._updates = itertools.count()

    def new_features(self) -> Features:
        settings = self.settings
        kind = NormalizedFeatures if settings.normalize_observations else Features
        return kind(
            self.observations, self.device, side=settings.architecture.side, grids=settings.keeps_grids
        )

    def optimiser_for(self, model: torch.nn.Module) -> Adam:
        """It follows `learning_rate`, and `learning` puts the model in training mode."""
        self._optimisers.append(
            Adam(model.parameters(), self._learning_rate(0), 1e-5, self.settings.max_grad_norm)
        )
        self._trained.append(model.eval())
        self._small = sum(parameter.numel() for parameter in model.parameters()) < _SMALL
        return self._optimisers[-1]

    def acting(self) -> AbstractContextManager[None]:
        """Act inside this. torch's idle threads spin for a while, which slows the emulator's by a third."""
        return torch_threads(1) if isinstance(self.env.unwrapped, AtariVectorEnv) else nullcontext()

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Update inside this. A small network loses more to a second thread than it gains."""
        for optimiser in self._optimisers:
            optimiser.learning_rate = self._learning_rate(self.steps)
        with torch_threads(1) if self._small else nullcontext():
            if not self.settings.has_custom_network:
                yield
                return
            # A user's network may have batch statistics, or dropout that draws on the global generator.
            with seeded_torch(self.seed, f"update {self.steps} {next(self._updates)}"):
                trained = torch.nn.ModuleList(self._trained).train()
                try:
                    yield
                finally:
                    trained.eval()

    def computing(self) -> AbstractContextManager[Any]:
        """Run networks inside this."""
        return computing_in(self.dtype, self.device)

    def log_losses(self, names: Sequence[str], history: list[torch.Tensor]) -> dict[str, float]:
        """Add the means of `history`, one [len(names)] tensor per minibatch, to the curves."""
        means = dict(zip(names, torch.stack(history).mean(dim=0).tolist(), strict=True)) if history else {}
        if not all(map(math.isfinite, means.values())):
            raise InputError(
                f"The loss is not finite after {self.steps:,} steps. Lower learning_rate or beta."
            )
        self.logger.add_losses(means)
        return means


def _has_frames(observations: Codec) -> bool:
    return any(is_frame(image.frame_shape(84, newest=True)) for image in observations.images)


@contextmanager
def torch_threads(threads: int) -> Iterator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(usual)
