"""Plain versions of fast code, which read like the formulas. The benchmark times them as baselines too."""

import torch
from torch import nn
from torch.nn.functional import conv2d, cross_entropy, softplus


class EagerPixelCNN(nn.Module):
    """Masked convolutions, autograd and one RMSProp step a frame, starting from a `PixelCNNModel`'s weights."""

    def __init__(self, model, height, width, learning_rate):
        super().__init__()
        self.weights, self.learning_rate = nn.ParameterDict(), learning_rate
        for name, weight in zip(model.shapes, model.matrices(model.learned[0]), strict=True):
            if name == "first":
                weight = nn.functional.pad(weight, (0, 25)).view(16, 1, 7, 7)
            elif name in ("gate 0", "gate 1"):
                weight = nn.functional.pad(weight.view(32, 5, 16).mT, (0, 4)).reshape(32, 16, 3, 3)
            else:
                weight = weight.view(1, 4, height, width) if name == "map" else weight[..., None, None]
            self.weights[name] = weight.clone()
        self.masks = {7: (torch.arange(49) < 24).view(7, 7), 3: (torch.arange(9) <= 4).view(3, 3)}
        self.mean_squares = [torch.ones_like(weight) for weight in self.parameters()]
        self.velocities = [torch.zeros_like(weight) for weight in self.parameters()]

    def conv(self, name, inputs):
        weight, size = self.weights[name], self.weights[name].shape[-1]
        weight = weight * self.masks[size] if size > 1 else weight
        outputs = conv2d(inputs, weight, self.weights[f"{name} bias"].flatten(), padding=size // 2)
        if f"{name} place" in self.weights:
            outputs = outputs + conv2d(self.weights["map"], self.weights[f"{name} place"])
        return outputs

    def log_prob(self, levels):
        hidden = self.conv("first", levels[None, None].float())
        for block in range(2):
            signal, gate = self.conv(f"gate {block}", hidden).chunk(2, dim=1)
            hidden = hidden + self.conv(f"mix {block}", signal.tanh() * gate.sigmoid())
        logits = self.conv("out", self.conv("head", hidden.relu()).relu())
        return -cross_entropy(logits, levels[None].long(), reduction="none").double().sum()

    def gain(self, levels):
        """Learn from levels [h, w], and return log ρ′ − log ρ."""
        before, weights = self.log_prob(levels), list(self.parameters())
        gradients = torch.autograd.grad(-before, weights)
        with torch.no_grad():
            for weight, g, square, velocity in zip(
                weights, gradients, self.mean_squares, self.velocities, strict=True
            ):
                square.lerp_(g**2, 0.05)
                weight -= velocity.mul_(0.9).add_(self.learning_rate * g / (square + 1e-4).sqrt())
            return (self.log_prob(levels) - before).item()


def natural_steps(network, inputs, targets, noise):
    """For one row: each parameter, its gradient by autograd, and the KL's curvature there."""
    loss = network.expected_nll(inputs[None], targets[None], noise).sum()
    for layer in (network.first, network.second):
        by_mu, by_rho = torch.autograd.grad(loss, [layer.mu, layer.rho], retain_graph=True)
        sigma = softplus(layer.rho.detach())
        yield layer.mu, by_mu, 1 / sigma**2
        yield layer.rho, by_rho, 2 * layer.rho.detach().sigmoid() ** 2 / sigma**2


def gain_by_autograd(network, inputs, targets, noise, step):
    """VIME's information gain for one row."""
    return step**2 / 2 * sum((g**2 / h).sum() for _, g, h in natural_steps(network, inputs, targets, noise))
