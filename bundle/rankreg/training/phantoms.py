"""Generated subjects: one made-up anatomy, with another shape and shading in each."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rankreg.geometry.grid import Grid
from rankreg.geometry.image import Image, LabelMap
from rankreg.ops.constants import voxel_indices

# Centre (z, y, x), radii, intensity and label of each ellipsoid, in a body that spans −1 to 1. Later ones lie on top.
_PARTS = (
    ((0, 0, 0), (1.3, 0.86, 0.9), 0.55, 0),  # fat
    ((0, 0, 0), (1.25, 0.76, 0.8), 0.25, 0),  # muscle
    ((0.1, 0.2, 0.36), (0.6, 0.42, 0.34), 0.5, 1),  # a large organ
    ((0.1, 0.25, 0.4), (0.7, 0.07, 0.07), 0.9, 1),  # its vessel
    ((0.1, 0.26, -0.32), (0.5, 0.34, 0.32), 0.08, 2),  # a wall
    ((0.1, 0.26, -0.32), (0.34, 0.2, 0.18), 0.95, 3),  # its cavity
    ((-0.15, -0.36, -0.36), (0.4, 0.2, 0.2), 0.75, 4),  # a small organ
    ((0, -0.52, 0.08), (2, 0.13, 0.13), 0.02, 0),  # spine
)


def phantom(seed: int, shape: tuple[int, ...] = (28, 40, 40), spacing_mm: float = 4.0) -> tuple[Image, LabelMap]:
    """One subject. A `shape` of one plane gives a slice through it."""
    generator = torch.Generator().manual_seed(seed)
    grid = Grid.centred(shape, np.eye(3)[::-1] * spacing_mm, np.zeros(3))
    sides = torch.tensor(shape, dtype=torch.float32).view(3, 1, 1, 1)
    points = (2 * voxel_indices(shape, sides)[0] + 1) / sides - 1
    linear = torch.eye(3) + 0.05 * torch.randn(3, 3, generator=generator)
    points = (linear @ points.flatten(1) + 0.05 * torch.randn(3, 1, generator=generator)).view_as(points)
    points = points + 0.07 * _smooth_noise(3, 4, shape, generator)

    values, labels = torch.zeros(shape), torch.zeros(shape, dtype=torch.uint8)
    for centre, radii, intensity, label in _PARTS:
        offsets = (points - torch.tensor(centre).view(3, 1, 1, 1)) / torch.tensor(radii).view(3, 1, 1, 1)
        depth_vox = (1 - offsets.square().sum(0).sqrt()) * min(radii) * shape[2] / 2
        shade = intensity + 0.02 * float(torch.randn((), generator=generator))
        values = values + (depth_vox + 0.5).clamp(0, 1) * (shade - values)
        labels[depth_vox > 0] = label
    values = values * (1 + 0.06 * _smooth_noise(1, 3, shape, generator)[0])
    values = (values + 0.01 * torch.randn(shape, generator=generator)).abs()
    name = f"phantom_{seed:02d}"
    return Image(1000 * values, grid, name), LabelMap.from_array(labels.numpy(), grid, name)


def _smooth_noise(channels: int, knots: int, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    coarse = torch.randn(1, channels, knots, knots, knots, generator=generator)
    middle = functional.interpolate(coarse, (4 * knots,) * 3, mode="trilinear", align_corners=True)
    return functional.interpolate(functional.avg_pool3d(middle, 3, 1), shape, mode="trilinear")[0]
