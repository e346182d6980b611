"""A small classifier for the voxels on which the atlases disagree, after the corrective learning of Wang et al. (2011).

Each warped atlas plays the target in turn: from its own intensities and the other atlases' votes, the classifier learns
its labels. So it learns how boundaries were drawn in this protocol, and where votes go wrong.
"""

import itertools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rankreg.fusion.warped_atlases import WarpedAtlases, as_probabilities

SEED = 0
_DISPUTED = 0.985  # the leading label's smoothed share is below this
_HIDDEN, _BATCH, _RATE = 64, 512, 1e-2
_STEPS_AN_ATLAS, _FEWEST_STEPS, _MOST_STEPS = 20, 150, 600
_CONTEXT_SIGMA_VOX, _CONTEXT_VOX = 0.7, 2  # of the intensities around the patch; a wider view only overfits
_TRAINING_VALUES, _CHUNK = 2e7, 2**15


def classify(atlases: WarpedAtlases, elsewhere: Tensor) -> Tensor:
    """The classifier's probabilities at the disputed voxels, and `elsewhere` at the others."""
    total = atlases.shares.sum(0, keepdim=True)
    votes = as_probabilities(total)
    voxels = (atlases.smooth(votes, 1).amax(1)[0] < _DISPUTED).logical_and_(total.sum(1)[0] > 0).nonzero()
    if len(voxels) < 2:
        return elsewhere
    generator = torch.Generator().manual_seed(SEED)
    describe, count = _Features(atlases, voxels), len(atlases.images)
    each = int(_TRAINING_VALUES / count / describe(atlases.target, votes, voxels[:1]).shape[1])
    inputs, answers = [], []
    for image, shares in zip(atlases.images.split(1), atlases.shares.split(1), strict=True):
        chosen = voxels[torch.randperm(len(voxels), generator=generator)[:each]]
        inputs.append(describe(image, as_probabilities(total - shares), chosen))
        answers.append(shares[0][:, *chosen.T].T)  # all zero, and so without effect, where the atlas does not reach
    steps = int(np.clip(_STEPS_AN_ATLAS * count, _FEWEST_STEPS, _MOST_STEPS))
    layers = _trained(torch.cat(inputs), torch.cat(answers), steps, generator)
    result = elsewhere.clone()
    for chunk in voxels.split(_CHUNK):
        result[0][:, *chunk.T] = _activations(layers, describe(atlases.target, votes, chunk))[-1].softmax(1).T
    return result


class _Features:
    """A voxel's patch of intensities, their wider context, the votes at and around it, and its place."""

    def __init__(self, atlases: WarpedAtlases, disputed: Tensor) -> None:
        self.atlases, self.disputed = atlases, disputed
        reach = (range(-1, 2) if fine > 0.5 else [0] for fine in atlases.fineness)  # not across thick slices
        self.patch = disputed.new_tensor(list(itertools.product(*reach)))
        self.cross = self.patch[self.patch.abs().sum(1) <= 1]
        self.last = disputed.new_tensor(atlases.grid.shape) - 1
        self.strides = disputed.new_tensor([atlases.grid.shape[1] * atlases.grid.shape[2], atlases.grid.shape[2], 1])
        self.spread, self.centre = torch.std_mean(disputed.float(), 0)

    def __call__(self, image: Tensor, votes: Tensor, voxels: Tensor) -> Tensor:
        def around(volume: Tensor, offsets: Tensor) -> Tensor:
            index = ((voxels[:, None] + offsets).clamp_min_(0).clamp_max_(self.last) * self.strides).sum(2)
            return volume[0].flatten(1).T[index].flatten(1)

        spread, mean = torch.std_mean(image[0, 0][*self.disputed.T])
        image, votes, smooth = (image - mean) / (spread + 1e-6), 2 * votes - 1, self.atlases.smooth
        ring = self.patch if len(self.patch) <= 9 else self.cross
        parts = [around(image, self.patch), around(smooth(image, _CONTEXT_SIGMA_VOX), _CONTEXT_VOX * ring)]
        parts += [around(votes, 0 * self.cross[:1]), around(smooth(votes, 1), 2 * self.cross)]
        return torch.cat([*parts, (voxels - self.centre) / (self.spread + 1e-3)], 1)


def _activations(layers: list[Tensor], inputs: Tensor) -> list[Tensor]:
    """The input and each layer's output. A layer's last row is its bias."""
    values = [inputs]
    for layer in layers:
        linear = torch.addmm(layer[-1], values[-1], layer[:-1])
        values.append(linear if layer is layers[-1] else linear.relu_())
    return values


def _trained(inputs: Tensor, answers: Tensor, steps: int, generator: torch.Generator) -> list[Tensor]:
    """A perceptron with two hidden layers. It draws from `generator`, which spares the caller's random state."""
    sizes = itertools.pairwise([inputs.shape[1], _HIDDEN, _HIDDEN, answers.shape[1]])
    layers = [
        ((2 * torch.rand(a + 1, b, generator=generator) - 1) * a**-0.5).to(inputs).requires_grad_() for a, b in sizes
    ]
    means, squares = ([torch.zeros_like(layer) for layer in layers] for _ in range(2))
    for step, batch in enumerate(torch.randint(len(inputs), (steps, _BATCH), generator=generator).to(inputs.device), 1):
        with torch.enable_grad():
            loss = functional.cross_entropy(_activations(layers, inputs.index_select(0, batch))[-1], answers[batch])
        rate = _RATE * min(step / 10, 1) * (1 - (step - 1) / steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        # Adam, written out: importing torch.optim's machinery would take longer than all of this training.
        for layer, slope, mean, square in zip(layers, torch.autograd.grad(loss, layers), means, squares, strict=True):
            layer.data.addcdiv_(
                mean.lerp_(slope, 0.1), square.lerp_(slope * slope, 0.01).sqrt().add_(1e-8), value=-rate
            )
    return [layer.detach() for layer in layers]
