"""The default optimiser."""

from collections.abc import Iterable

import torch
from torch import Tensor

from rankreg.networks.blocks import mixed_precision

_ITERATION = 3.4445, -4.775, 2.0315  # a quintic that drives every singular value towards 1
_ROUNDS = 4
_BIAS_RATE = 0.07  # of the kernels' rate


class Muon(torch.optim.Optimizer):
    """Momentum whose matrix is made orthogonal (Jordan et al., 2024), so that rare features learn quickly too.

    In runs of minutes it gets much further than Adam. torch's own takes no convolution kernels.
    """

    def __init__(self, params: Iterable[Tensor], lr: float, momentum: float = 0.9, weight_decay: float = 0.0) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                if "velocity" not in self.state[parameter]:
                    self.state[parameter]["velocity"] = torch.zeros_like(parameter)
                velocity = self.state[parameter]["velocity"].lerp_(parameter.grad, 1 - group["momentum"])
                ahead = parameter.grad.lerp(velocity, group["momentum"])
                if parameter.ndim > 1:
                    direction = orthogonalised(ahead.movedim(1, -1).flatten(1))  # as the channels lie in memory
                    direction = direction.view(ahead.movedim(1, -1).shape).movedim(-1, 1)
                else:
                    direction = _BIAS_RATE * ahead / (ahead.square().mean().sqrt() + 1e-20)
                parameter.mul_(1 - group["lr"] * group["weight_decay"]).add_(direction, alpha=-group["lr"])


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    first, second, third = _ITERATION
    result = matrix / (matrix.norm() + 1e-20)
    with mixed_precision(matrix, training=True):
        for _ in range(_ROUNDS):
            square = result @ result.T
            result = torch.addmm(
                result, torch.addmm(square, square, square, beta=second, alpha=third), result, beta=first
            )
    return result
