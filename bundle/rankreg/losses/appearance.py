"""The appearance models of MvMM-RegNet: a weight for each class at each voxel of one subject.

Each takes an image (batch, 1, z, y, x) in [0, 1], its one-hot labels, and the width of the label consistency.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from rankreg.ops import filters
from rankreg.ops.correlation import LocalCorrelation
from rankreg.ops.descent import central_differences

RADIUS_VOX, FLOOR = 2, 1e-5  # of the local window, and the variance that counts as flat in it
ECC_BINS = 4  # a window of 125 voxels cannot fill a larger joint histogram
_LEVELS, _COMPONENTS, _EM_STEPS, _LEAST_VARIANCE, _TINY = 64, 2, 12, 4e-4, 1e-9


def gradient_norm(volume: Tensor) -> Tensor:
    return central_differences(volume).square().sum(2).sqrt()


def mask(image: Tensor, shares: Tensor, sigma_vox: tuple[float, ...]) -> Tensor:
    """Eq. 7: 1 within 3σ of a label's boundary, and 0 elsewhere, for every class alike."""
    near = gradient_norm(shares).amax(1, keepdim=True)
    for axis, sigma in enumerate(sigma_vox):
        reach = [math.ceil(3 * sigma) * (other == axis) for other in range(3)]
        padded = functional.pad(near, [side for side in reach[::-1] for _ in range(2)])
        near = functional.max_pool3d(padded, [2 * side + 1 for side in reach], 1)
    return (near > 0).to(shares.dtype).expand_as(shares)


def ncc(image: Tensor, shares: Tensor, sigma_vox: tuple[float, ...]) -> Tensor:
    """Eq. 8, with the local correlation of ‖∇A‖ and ‖∇Sₖ‖, normalised over the classes."""
    window = filters.box(tuple(image.shape[2:]), RADIUS_VOX)
    return LocalCorrelation(gradient_norm(image).expand_as(shares), window, FLOOR)(gradient_norm(shares)).softmax(1)


def ecc(image: Tensor, shares: Tensor, sigma_vox: tuple[float, ...]) -> Tensor:
    """Eq. 8, with their local entropy correlation coefficient, 2 − 2 H(A, S) / (H(A) + H(S))."""
    window = filters.box(tuple(image.shape[2:]), RADIUS_VOX)

    def entropy(cells: Tensor, count: int) -> Tensor:
        share = window((cells == torch.arange(count, device=cells.device).view(-1, 1, 1, 1)).to(image.dtype))
        return -(share * (share + _TINY).log()).sum(1, keepdim=True)

    strength = gradient_norm(image)  # binned about its mean; a label's edge is about 0.5 strong
    rows = (strength / (strength.mean((2, 3, 4), keepdim=True) + _TINY) * (ECC_BINS / 3)).long().clamp_max(ECC_BINS - 1)
    own, scores = entropy(rows, ECC_BINS), []
    for columns in (gradient_norm(shares) * ECC_BINS).round().long().clamp_max(ECC_BINS - 1).split(1, 1):
        apart = own + entropy(columns, ECC_BINS)
        scores.append(2 * (apart - entropy(rows * ECC_BINS + columns, ECC_BINS**2)) / apart.clamp_min(1e-3))
    return torch.cat(scores, 1).softmax(1)


def mog(image: Tensor, shares: Tensor, sigma_vox: tuple[float, ...] = ()) -> Tensor:
    """The density of each voxel's intensity under a mixture of two Gaussians for each class, normalised over classes.

    EM runs on each class's histogram, weighted by `shares`, so its cost does not grow with the image.
    """
    cells = (image.flatten(2) * (_LEVELS - 1)).round().long().clamp(0, _LEVELS - 1).expand(-1, shares.shape[1], -1)
    counts = shares.new_zeros(*shares.shape[:2], _LEVELS).scatter_add_(2, cells, shares.flatten(2))[:, :, None] + _TINY
    levels = torch.linspace(0, 1, _LEVELS, device=image.device)
    rank = (counts.cumsum(-1) - counts / 2) / counts.sum(-1, keepdim=True)  # the components start on equal parts
    parts = ((rank * _COMPONENTS).floor() == torch.arange(_COMPONENTS, device=image.device)[:, None]) + _TINY
    for _ in range(_EM_STEPS):
        claimed = counts * parts / parts.sum(2, keepdim=True)
        size = claimed.sum(-1, keepdim=True)
        offsets = (levels - (claimed * levels).sum(-1, keepdim=True) / size).square()
        variance = (claimed * offsets).sum(-1, keepdim=True) / size + _LEAST_VARIANCE
        parts = size / size.sum(2, keepdim=True) * (-offsets / (2 * variance)).exp() * variance.rsqrt() + _TINY
    density = parts.sum(2)
    return (density / density.sum(1, keepdim=True)).gather(2, cells).view_as(shares)


APPEARANCES: dict[str, Callable[[Tensor, Tensor, tuple[float, ...]], Tensor]] = {
    "mask": mask,
    "mog": mog,
    "ncc": ncc,
    "ecc": ecc,
}
